"""HTTP front ends of the platform. They translate, and hold no rules."""
