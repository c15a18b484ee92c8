"""State and rules of `greenroom serve`: every function takes its caller and checks their rights."""
