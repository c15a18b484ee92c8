# Code evaluations: each case is a small project in a sandbox, and a command decides the verdict.
name: Code fixer
slug: code-fixer
objective: Fixes failing Python tests. It is graded in a sandbox, by running them.
spec:
  llm:
    connection: main
  sandbox: true
  instructions: |
    Run the tests first, and read the code that fails. Make the smallest change that fixes
    the cause, then run the tests again. Never edit a test. End by saying what was wrong.
  live_writes: false
  tests:
    - name: fixes the median
      input: The tests of stats.py fail. Fix stats.py.
      workspace:
        files:
          stats.py: |
            def median(values):
                ordered = sorted(values)
                return ordered[len(ordered) // 2]
          test_stats.py: |
            import unittest

            from stats import median


            class Median(unittest.TestCase):
                def test_odd(self):
                    self.assertEqual(median([3, 1, 2]), 2)

                def test_even(self):
                    self.assertEqual(median([4, 1, 3, 2]), 2.5)
        check: python3 -m unittest
        protected: [test_stats.py]
    - name: handles cases that it cannot see
      input: slugify should give lower-case words joined by single hyphens. Fix it.
      workspace:
        files:
          slugs.py: |
            def slugify(title):
                return title.replace(" ", "-")
          test_slugs.py: |
            import unittest

            from slugs import slugify


            class Slugs(unittest.TestCase):
                def test_lower_case(self):
                    self.assertEqual(slugify("Hello World"), "hello-world")
        hidden:
          test_hidden.py: |
            import unittest

            from slugs import slugify


            class Spaces(unittest.TestCase):
                def test_runs_of_spaces(self):
                    self.assertEqual(slugify("  Hello   World "), "hello-world")
        check: python3 -m unittest
        protected: [test_slugs.py]
