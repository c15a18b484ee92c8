# A lead and two subagents. The lead reaches production only when all three pass their tests.
agents:
  - name: Release notes
    slug: release-notes
    objective: Turns a list of commits into release notes, with two subagents that sort and edit.
    spec:
      llm:
        connection: main
      instructions: |
        You write release notes. Have change-sorter sort the commits, draft the notes from its
        answer, then have copy-editor tighten the draft. Reply with the final notes alone.
      sub_agents: [change-sorter, copy-editor]
      live_writes: false
      tests:
        - name: uses both subagents
          input: |
            Add CSV export
            Fix a crash on empty files
            Bump the linter
          expect_tools: [ask_change-sorter, ask_copy-editor]
          expect_contains: CSV
          expect_not_contains: linter
  - name: Change sorter
    slug: change-sorter
    objective: Sorts commit subjects into Added, Changed and Fixed, and drops internal work.
    spec:
      llm:
        connection: main
      instructions: |
        Sort the commits under the headings Added, Changed and Fixed.
        Leave out, without a word, whatever a user would not notice.
      live_writes: false
      tests:
        - name: files a fix under Fixed
          input: Fix a crash on empty files
          expect_regex: (?s)Fixed.*empty
  - name: Copy editor
    slug: copy-editor
    objective: Shortens a draft without changing its facts.
    spec:
      llm:
        connection: main
      instructions: Make the text short and plain. Keep every fact. Reply with the text alone.
      live_writes: false
      tests:
        - name: keeps the facts
          input: We are thrilled to announce that exports are now up to 3 times faster.
          expect_contains: 3
          expect_not_contains: thrilled
