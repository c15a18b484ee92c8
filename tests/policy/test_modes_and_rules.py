import pytest

from greenroom.errors import ConfigError
from greenroom.policy.actions import Command, Delegate, Edit, External, Fetch, Read
from greenroom.policy.modes import Mode
from greenroom.policy.rules import Rule, Rules
from greenroom.policy.scope import Scope
from tests.support.permissions import command, main_agent, runs, verdict


@pytest.mark.parametrize(
    ("mode", "row"),
    [
        ("read-only", "allow deny deny deny deny deny"),
        ("plan", "allow allow deny deny deny deny"),
        ("accept-edits", "allow allow allow ask ask ask"),
        ("bypass-permissions", "allow allow allow allow allow allow"),
    ],
)
def test_the_table_of_modes(tmp_path, mode, row):
    root, plan = tmp_path / "root", tmp_path / "plan.md"
    rights = main_agent(root, mode, plan_file=plan)
    calls = [
        ("ReadFile", Read(root / "a")),
        ("WriteFile", Edit(plan)),
        ("EditFile", Edit(root / "a")),
        ("Bash", Command("make", root)),
        ("mcp__s__t", External()),
        ("WebFetch", Fetch("https://example.com")),
    ]
    assert [verdict(rights, *call) for call in calls] == row.split()


@pytest.mark.parametrize(
    ("rule", "allowed", "asked"),
    [
        ("make test", ["make test", "make  'test'"], ["make", "make test x", "X=1 make test"]),
        ("npm run:*", ["npm run", "npm run a -- b"], ["npm runner", "npm", "./npm run"]),
        ("npm run *", ["npm run a b"], ["npm runner"]),
        (
            "mkdir runs/*",
            ["mkdir runs/1", "mkdir runs/1 runs/2"],
            ["mkdir other", "mkdir runs/../x", "mkdir runs/1 x", "mkdir runs/$X"],
        ),
        (
            "make:*",
            ["make a && make b", "make | tail -5", "cd sub && make 2>&1", "make $(make name)"],
            [
                *("make && rm x", "make; rm x", "make | sh", "make\nrm x", "make & rm x"),
                *("make $(rm x)", "make `rm x`", 'make "$(rm x)"', "make <(rm x)", "(rm x)"),
                *("make <<E\n$(rm x)\nE", "make <<E\n`rm x`\nE", "if make; then rm x; fi"),
            ],
        ),
    ],
)
def test_every_command_in_a_line_must_match(tmp_path, rule, allowed, asked):
    rights = main_agent(tmp_path, allow=[f"Bash({rule})"])
    assert [line for line in allowed if runs(rights, line) != "allow"] == []
    assert [line for line in asked if runs(rights, line) != "ask"] == []


@pytest.mark.parametrize("redirect", ["> f", ">> f", "2> f", "&> f", ">| f", ">& f"])
def test_a_redirect_into_a_file_is_an_edit(tmp_path, redirect):
    line, make = f"make {redirect}", "Bash(make:*)"
    assert runs(main_agent(tmp_path, allow=[make]), line) == "allow"
    assert runs(main_agent(tmp_path, "read-only", allow=[make]), line) == "deny"
    assert runs(main_agent(tmp_path, "read-only", allow=[make, "Edit(./f)"]), line) == "allow"
    assert runs(main_agent(tmp_path, allow=[make], deny=["Edit(./f)"]), line) == "deny"


def test_a_redirect_gives_no_editor_to_an_agent_without_one(tmp_path):
    assert runs(main_agent(tmp_path), "echo x > f") == "allow"
    assert runs(main_agent(tmp_path, tools=["Bash"]), "echo x > f") == "ask"


@pytest.mark.parametrize("line", ["echo 'open", "make &&", "ma\\\nke", "make > $OUT"])
def test_what_cannot_be_parsed_asks_whatever_the_allow_rules(tmp_path, line):
    assert runs(main_agent(tmp_path, allow=["Bash"]), line) == "ask"
    assert runs(main_agent(tmp_path, "plan", allow=["Bash"]), line) == "deny"


@pytest.mark.parametrize("mode", Mode)
def test_deny_wins_in_every_mode(tmp_path, mode):
    deny = ["Bash(git push:*)", "Bash(ls:*)", "mcp__s", "WebFetch(domain:example.com)", "Task(a)"]
    rights = main_agent(tmp_path, mode, allow=["*"], deny=deny)
    rights.grant(deny)
    lines = [
        *("ls", "git push", "true && git push -f", "echo $(git push)", "/usr/bin/git push"),
        *("git -C . push", "X=1 git push", "env X=1 git push", "timeout 5 git push", "g'i't push"),
        *("bash -c 'git push'", "eval git push", "echo push | xargs git", "$X push", "git 'push"),
    ]
    assert [line for line in lines if runs(rights, line) != "deny"] == []
    assert runs(rights, "git log --grep push") == "allow"
    assert verdict(rights, "mcp__s__t", External(read_only=True)) == "deny"
    assert verdict(rights, "WebFetch", Fetch("https://WWW.example.com./a")) == "deny"
    assert [rights.may_delegate_to(name) for name in "ab"] == [False, True]


def test_rules_name_mcp_tools_and_hosts(tmp_path):
    allow = ["mcp__s__t", "mcp__all__*", "WebFetch(domain:example.com)"]
    rights = main_agent(tmp_path, allow=allow)
    tools = ("mcp__s__t", "mcp__all__x", "mcp__s__t2")
    assert [verdict(rights, tool, External()) for tool in tools] == ["allow", "allow", "ask"]
    hosts = ("example.com", "example.com.test", "example.com@other.test")
    answers = [verdict(rights, "WebFetch", Fetch(f"https://{host}/")) for host in hosts]
    assert answers == ["allow", "ask", "ask"]


@pytest.mark.parametrize(
    "line", ["make test", "make a | python b.py", "rm *.o", "X=1 make", "python -c 'print(1)'"]
)
def test_the_rules_that_a_question_names_allow_the_call(tmp_path, line):
    rights = main_agent(tmp_path)
    rules = rights.decide("Bash", command(rights, line)).rules
    assert runs(main_agent(tmp_path, allow=rules), line) == "allow"
    assert runs(main_agent(tmp_path, allow=rules), "rm -r src") == "ask"


@pytest.mark.parametrize(("mode", "expected"), [("plan", "deny"), ("read-only", "allow")])
def test_allow_rules_lift_the_users_read_only_and_never_plan(tmp_path, mode, expected):
    rules = ["Bash(make)", "WriteFile"]
    given = Rules.parse(rules).allow
    for options in ({"allow": rules}, {"command_line": given}):
        rights = main_agent(tmp_path, mode, **options)
        assert runs(rights, "make") == expected
        assert verdict(rights, "WriteFile", Edit(tmp_path / "a")) == expected
        assert runs(rights, "make other") == "deny"


def test_only_the_command_line_lifts_the_main_definitions_ceiling(tmp_path):
    saved = main_agent(tmp_path, Mode.BYPASS, allow=["Bash"], ceiling="read-only")
    saved.grant(["Bash"])
    assert runs(saved, "make") == "deny"
    given = main_agent(tmp_path, ceiling="read-only", command_line=(Rule("Bash", "make"),))
    assert [runs(given, "make"), runs(given, "make other")] == ["allow", "deny"]


def test_nothing_lifts_a_subagents_ceiling(tmp_path):
    parent = main_agent(tmp_path, Mode.BYPASS, allow=["*"], command_line=(Rule("*"),))
    child = parent.child("reviewer", Scope(), Mode.READ_ONLY)
    child.grant(["*"])
    assert [runs(parent, "make"), runs(child, "make")] == ["allow", "deny"]


@pytest.mark.parametrize(
    ("allow", "marked", "parent", "expected"),
    [
        ("mcp__s__t", True, {}, "allow"),
        ("mcp__s__other", True, {}, "deny"),
        ("*", True, {}, "deny"),
        ("mcp__s__t", False, {}, "deny"),
        ("mcp__s__t", True, {"mode": "plan"}, "deny"),
        ("mcp__s__t", True, {"ceiling": "read-only"}, "deny"),
        ("mcp__s__t", True, {"tools": ["Task"]}, "deny"),
    ],
)
def test_the_one_mcp_exception(tmp_path, allow, marked, parent, expected):
    child = main_agent(tmp_path, allow=[allow], **parent).child("c", Scope(), Mode.READ_ONLY)
    assert verdict(child, "mcp__s__t", External(marked)) == expected


def test_a_pattern_in_a_tool_list_narrows_and_approves_nothing(tmp_path):
    rights = main_agent(tmp_path, tools=["Bash(make:*)", "Task(a, b)"])
    assert [runs(rights, "make"), runs(rights, "ls")] == ["ask", "deny"]
    assert [verdict(rights, "Task", Delegate(name)) for name in "bc"] == ["allow", "deny"]
    assert rights.offers("KillShell") and not rights.offers("ReadFile")


@pytest.mark.parametrize(
    ("rule", "says"),
    [
        ("Bash(make", r"write Tool or Tool\(pattern\)"),
        ("Bash()", "pattern is empty"),
        ("WebFetch(https://example.com)", "name a host"),
        ("TodoWrite(x)", "takes no pattern"),
        ("readfile(./.env)", "Did you mean ReadFile"),
    ],
)
def test_a_deny_rule_that_would_protect_nothing_is_an_error(rule, says):
    with pytest.raises(ConfigError, match=says):
        Rules.parse(deny=[rule])
