"""A second person, through the installed command."""

import json
from functools import partial

CASE = {"name": "polite", "input": "Hello", "expect_not_contains": "Go away"}


def test_a_pipeline_waits_with_status_3_and_goes_on_once_approved(platform, greenroom):
    admin, ci, reviewer = (
        partial(greenroom, env=each.env)
        for each in (platform, platform.key("release"), platform.key("approve"))
    )

    def pipeline(*flags, status=0, **spec):
        (greenroom.cwd / "faq.json").write_text(json.dumps(spec))
        return ci("apply", "faq.json", "--ship", *flags, status=status)

    pipeline(tests=[CASE])
    admin("approvals", "require", "risky", "--agent", "faq")
    assert admin("approvals", "rules").stdout.split()[-2:] == ["faq", "risky"]
    held = pipeline(instructions="No\x1b[2J tests", status=3)
    assert "Warning: faq: This removes 1 case of production's: polite." in held.stderr
    assert "waits for a second person. It removes 1 case." in held.stdout
    [request] = ci("ship", "faq", "--json", status=3).json["waiting"]

    assert request["id"] in reviewer("approvals", "ls").stdout
    shown = reviewer("approvals", "show", request["id"]).stdout
    assert "Cases removed:\n  polite" in shown and "  | -tests:" in shown and "\x1b" not in shown
    reviewer("approvals", "deny", request["id"], "--reason", "Keep it")
    assert "approve declined 'faq' v2: Keep it." in ci("deploy", "faq", "--prod", status=1).stderr
    again = ci("deploy", "faq", "--prod", "--note", "It moved", "--json", status=3).json
    assert (
        "approve approved faq v2"
        in reviewer("approvals", "allow", again["waiting"][0]["id"]).stdout
    )

    shipped = admin("ship", "faq")
    assert shipped.stderr.count("edits by someone else: release (faq v2).") == 1
    assert "faq v2 is in production" in shipped.stdout

    admin("rollback", "faq", "--prod")
    said = ci("ship", "faq").stderr
    assert said.index("Warning: This brings back the 'faq'") < said.index("Testing faq")
