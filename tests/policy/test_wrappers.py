"""A deny rule holds behind wrappers and aliases, and leaves everyday commands alone."""

import random

import pytest

from greenroom.policy import denials
from greenroom.policy.globs import Descent, PathGlob
from greenroom.policy.modes import Mode
from tests.support.permissions import command, main_agent, runs, use

WRAPPED = [
    *("prlimit {}", "setarch x86_64 {}", "chroot / {}", "timeout 5 sudo {}", "uv run {}"),
    *("uv run --with x timeout 5 {}", "npx -y {}", "bundle exec {}", "rbash -c '{}'"),
    *("script -qc '{}' /dev/null", "script --command='{}'", "timeout 5 watch '{}'"),
    *("tmux new -d '{}'", "mapfile -C '{} #' -c 1 < a", "compgen -C '{} #' x", "alias a=b c='{}'"),
    *("PAGER='{}' man ls", "export GIT_EDITOR='{}'", "git -c alias.p='!{}' p"),
    *("git -c core.pager='{}' log", "git config alias.p '!{}'", "git rebase -x '{}' HEAD~"),
    *("git submodule foreach '{}'", "git bisect run {}"),
]


@pytest.mark.parametrize(("rule", "line"), [("git push", "git push a"), ("curl", "curl a")])
def test_wrappers(tmp_path, rule, line):
    rights = main_agent(tmp_path, Mode.BYPASS, deny=[f"Bash({rule}:*)"])
    assert [each for each in WRAPPED if runs(rights, each.format(line)) != "deny"] == []
    assert [each for each in WRAPPED[:13] if runs(rights, each.format("make a")) != "allow"] == []


def test_other_names_for_a_command(tmp_path):
    rights = main_agent(tmp_path, Mode.BYPASS, deny=["Bash(git push:*)", "Bash(sudo:*)"])
    lines = [
        *("git -c alias.p=push p", "git config alias.p push", "/usr/lib/git-core/git-push"),
        *("hash -p /usr/bin/git g; g push", "alias g=git", "git send-pack a"),
        *("./with-token git push", "timeout 5 sudo ls", "env sudo ls"),
    ]
    assert [line for line in lines if runs(rights, line) != "deny"] == []


async def test_an_alias_in_the_repositorys_config_does_not_push(repo, tmp_path):
    repo.write("a", "x")
    repo.commit()
    repo.git("init", "-q", "--bare", bare := str(tmp_path / "bare.git"))
    repo.git("config", "alias.up", f"push {bare} HEAD:refs/heads/b")
    for deny, branches in ((["Bash(git push:*)"], ""), ([], "b")):
        await use(main_agent(repo.path, Mode.BYPASS, deny=deny), "Bash", command="git up")
        assert repo.git("-C", bare, "branch").strip() == branches


ALIASES = {
    "st": "status -s",
    "lg": "log --format=%h|%C(red)%s",
    "hi": "!echo hi",
    "p": "push",
    "again": "p -f",
    "sync": "!git pull && git p",
    "do": "!git",
    "d": "diff",
    "loop": "loop",
}


@pytest.mark.parametrize(
    ("rule", "denied", "allowed"),
    [
        (
            "Bash(git push:*)",
            [
                *("git p", "timeout 5 git again", "git sync", "git do push", "git P", "git loop"),
                *("git -C sub up", "cd sub && git up", "cd $X && git st", "git $X", "git ?"),
                *("git -c include.path=f x", "GIT_CONFIG_GLOBAL=f git x", "git -C $X st"),
            ],
            ["git lg", "git d", "git do fetch", "git up", "git -C sub st", "git --no-pager lg"],
        ),
        ("ReadFile(.env)", ["git d", "git do show"], ["git p", "git sync", "git subtree pull"]),
    ],
)
def test_an_alias_is_judged_by_what_it_stands_for(repo, rule, denied, allowed):
    repo.git("init", "-q", "sub")
    repo.git("-C", "sub", "config", "alias.up", "push")
    for name, value in ALIASES.items():
        repo.git("config", f"alias.{name}", value)
    rights = main_agent(repo.path, Mode.BYPASS, deny=[rule])
    allowed = [*allowed, "git st", "git hi", "git lfs pull", "git town sync", "git add_on"]
    assert [line for line in denied if runs(rights, line) != "deny"] == []
    assert [line for line in allowed if runs(rights, line) != "allow"] == []


def test_wrappers_past_counting_are_refused(tmp_path):
    rights = main_agent(tmp_path, Mode.BYPASS, deny=["Read(.env)"])
    assert runs(rights, "git bisect run " * 60 + "ls") == "deny"


def test_everyday_commands_still_run(tmp_path):
    deny = ["Bash(git push:*)", "Bash(rm:*)", "Bash(curl:*)", "Read(.env)"]
    rights = main_agent(tmp_path, Mode.BYPASS, deny=deny)
    lines = [
        *("timeout 60 ruff check .", "uv run ruff format .", "uv run pytest -k rm $ARGS"),
        *("npm run rm", "docker rm x", "git rm a", "man git push", "echo git push", "hash -r"),
        *("git commit -m 'git push less'", "git stash push", "git lfs pull", "git --version"),
        *("sudo apt install git make", "GIT_EDITOR=true git rebase --continue", "alias"),
        *("git -c user.name=x commit", "git config user.name 'a b'", "gh pr create -b 'git push'"),
        *("mapfile -t lines < a", "mv $A $B", "git submodule update --init"),
    ]
    assert [line for line in lines if runs(rights, line) != "allow"] == []


@pytest.mark.parametrize("kind", ["deny", "ask"])
def test_an_edit_rule_holds_for_programs_that_change_files(repo, kind):
    repo.write("src/gen/a.py", "x")
    rights = main_agent(repo.path, Mode.BYPASS, **{kind: ["Edit(./src/gen/**)"]})
    changing = [
        *("echo x | tee src/gen/a.py", "sed -i s/x/y/ src/*/a.py", "cd src && rm gen/a.py"),
        *("rm -r src", "mv src old", "cp a.py src/gen", "cp -r lib/gen src", "rm $F"),
        *("cp -t src/gen a.py", "dd if=a of=src/gen/a.py", "sh -c 'echo x > src/gen/a.py'"),
    ]
    others = ["cp src/gen/a.py b", "sed s/x/y/ src/gen/a.py", 'sed -i "s/$A/y/" b', "rm -r lib"]
    assert [line for line in changing if runs(rights, line) != kind] == []
    assert [line for line in others if runs(rights, line) != "allow"] == []


def test_asking_before_each_edit_covers_those_programs(tmp_path):
    rights = main_agent(tmp_path, Mode.BYPASS, ask=["Edit"])
    lines = ("sed -i s/a/b/ f", "sh -c 'echo > f'", "make | tee /dev/null", "make")
    assert [runs(rights, line) for line in lines] == ["ask", "ask", "allow", "allow"]


def test_a_large_folder_is_refused_only_for_what_it_holds(tmp_path, monkeypatch):
    rights = main_agent(tmp_path, deny=["Read(.env)", "Read(secrets/**)"])
    names = [(f"f{number}", False) for number in range(60_000)]
    tree = {str(tmp_path): [*names, ("sub", True)], str(tmp_path / "sub"): []}
    monkeypatch.setattr(rights.policy.disk, "entries", lambda folder: tree.get(str(folder), []))
    assert [runs(rights, "find . -name zz"), runs(rights, "grep -r a .")] == ["allow", "allow"]
    tree[str(tmp_path / "sub")] = [(".ENV", False)]
    assert "closes something" in rights.decide("Bash", command(rights, "grep -r a .")).reason
    monkeypatch.setattr(denials, "_MOST_ENTRIES", 1000)
    assert "over 1,000 entries" in rights.decide("Bash", command(rights, "find .")).reason


def test_a_descent_covers_what_its_globs_cover(tmp_path):
    chance, answers = random.Random(1), []
    for _ in range(1000):
        patterns = (chance.choices(["**", "*", "a", "B*", "[ab]", "é"], k=3) for _ in range(2))
        globs = [PathGlob(tmp_path, tuple(each), any_case=True) for each in patterns]
        path, descent = tmp_path, Descent(frozenset().union(*(g.below(tmp_path) for g in globs)))
        while not (descent.covered or descent.over) and chance.random() < 0.9:
            name = chance.choice(["a", "A", "b", "bc", "c", "E\u0301"])
            path, descent = path / name, descent.into(name)
        answers.append(descent.covered)
        assert descent.covered == any(glob.covers(path) for glob in globs)
    assert 0.2 < sum(answers) / len(answers) < 0.8


@pytest.mark.parametrize(
    "text",
    ["ls && " * 200 + "ls", "ls" + " a/b" * 5000, "xargs " * 2000],
    ids=["deep", "wide", "wrapped"],
)
def test_a_deny_rule_holds_against_a_command_that_is_too_large_to_follow(tmp_path, text):
    rights = main_agent(tmp_path, "bypass-permissions", deny=["Bash(git push:*)"])
    assert runs(rights, text) == "deny" and runs(rights, "ls && " * 190 + "ls") == "allow"


@pytest.mark.parametrize("limit", ["disk.CHECK_CPU_S", "policy.syntax._PARSE_CPU_S"])
async def test_a_command_that_takes_too_long_to_check_does_not_run(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(f"greenroom.{limit}", -1)
    rights = main_agent(tmp_path, "bypass-permissions")
    result = await use(rights, "Bash", command="touch ran" + " a" * 1000)
    assert "takes too long" in result.text and not (tmp_path / "ran").exists()
