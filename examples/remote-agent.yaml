# Before it can run: set the two addresses, and `greenroom secrets set support-agent-key`.
name: Support desk
slug: support-desk
objective: Puts tests, masking and the gate in front of an AG-UI agent that you run elsewhere.
spec:
  remote:
    url: https://agents.example.com/support/agui
    stage:
      url: https://staging.example.com/support/agui
    headers:
      Authorization: secret://support-agent-key
    timeout_s: 60
    dlp: company
    prices: {input_per_mtok: 3, output_per_mtok: 15}
  tests:
    - name: explains a password reset
      input: How do I reset my password? My address is someone@example.com.
      expect_contains: reset
