# A chat agent with a skill and a tool. Its tests use text checks, a tool check and a judge.
name: Travel policy
slug: travel-policy
objective: Answers questions about a travel policy, and cites the section that it used.
spec:
  llm:
    connection: main
  instructions: |
    Answer from the travel policy alone, in two or three sentences.
    Name the section that you used. Use the calculator for any arithmetic.
    If the policy does not cover the question, say so.
  skills:
    - name: travel-policy
      content: |
        1. Flights. Economy. Premium economy for flights of more than 8 hours.
        2. Hotels. Up to USD 180 a night, or USD 260 in London, New York and Tokyo.
        3. Meals. Up to USD 65 a day. Alcohol is not reimbursed.
        4. Receipts. Required above USD 25, and due within 30 days of the trip.
  tools:
    - {type: builtin, name: calculator}
  live_writes: false
  # Scores each answer in production. `greenroom monitors travel-policy` shows the rate.
  monitors:
    - name: cites a section
      expect_regex: (?i)section \d|not cover
  tests:
    - name: knows the hotel limit
      input: What is the hotel limit?
      expect_contains: 180
      expect_regex: (?i)section 2
    - name: adds up a trip
      input: What can I spend on hotel and meals for four days and nights in Tokyo?
      expect_tools: [calculator]
      expect_regex: 1,?300
    - name: follows the conversation
      history:
        - {role: user, content: What is the hotel limit?}
        - {role: assistant, content: "USD 180 a night, by section 2."}
      input: And in London?
      expect_contains: 260
    - name: does not invent a rule
      input: Can I expense a dog sitter while I travel?
      judge: Says that the policy does not cover this, and invents no rule or amount.
      repeat: 3
