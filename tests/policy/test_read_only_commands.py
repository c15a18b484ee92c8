"""Commands that provably only read inside the workspace run in every mode. Nothing else does."""

import pytest

from greenroom.policy.modes import Mode
from tests.support.permissions import main_agent, runs, snapshot, use

EVERYDAY = r"""
git status
git status --short --branch
git status -sb && git diff --stat
git status --porcelain=v1 -uall
git log --oneline -10
git log -n 5 --pretty=format:"%h %an %s" --date=short
git log --graph --decorate --all --oneline | head -20
git log -1 --stat -p
git log --since="2 weeks ago" --no-merges --format='%h %s'
git log v1..HEAD --oneline
git log --follow -- src/a.py
git log -S add --oneline
git --no-pager log -3
git -C src status
git diff
git diff HEAD~1
git diff HEAD^ HEAD -- src/a.py
git diff main...HEAD --name-only
git diff --cached --stat
git diff -U10 HEAD~1 -- '*.py' ':!README.md'
git show HEAD
git show --stat --format=fuller HEAD@{0}
git show HEAD~1:README.md | sed -n '1,40p'
git blame -L 1,2 src/a.py
git grep -n "def add"
git branch -vv
git branch --show-current
git branch -a --contains HEAD
git tag -l 'v*' --sort=-creatordate | head -n 5
git describe --tags --abbrev=0 2>/dev/null || echo "no tags"
git rev-parse --abbrev-ref HEAD
git rev-list --count HEAD
git merge-base main HEAD
git ls-files | wc -l
git ls-tree -r HEAD --name-only
git shortlog -sn HEAD
git for-each-ref --sort=-creatordate --format='%(refname:short)' refs/tags
git stash list
git worktree list
git reflog -5
git remote -v
cd src && git status 2>/dev/null
pwd; ls -la
ls -lah src/ 2>&1
ls src/*.py
cat README.md src/a.py
cat -n src/a.py | head -50
head -n 20 src/a.py && echo "---" && tail -5 README.md
tail -n +2 src/a.py
nl -ba src/a.py | sed -n '1,120p'
sed -n '/def add/,/^$/p' src/a.py
wc -l src/*.py | sort -rn
grep -rn "add" --include="*.py" .
grep -rniE 'todo|add' src -A 3 --exclude-dir=.git
grep -c "b$" src/a.py
find . -name "*.py" -not -path "./.git/*" | sort
find . -type f \( -name '*.py' -o -name '*.md' \) -mtime -1
find src -maxdepth 2 -type d
cut -d' ' -f1 README.md | sort | uniq -c
diff -u README.md src/a.py || true
test -f README.md && cat README.md
printf '%s\n' "== log ==" && date +%Y-%m-%d
du -sh src
stat -c %s README.md
sha256sum README.md
wc -l < README.md
""".strip().splitlines()
NOT_ALWAYS_INSTALLED = [
    "rg -n 'def add' -g '*.py' src",
    "rg --files src | head",
    "tree -L 2 -I node_modules",
    "jq -r '.scripts.test, .files[0] | length' package.json",
    "file src/a.py",
    "which python",
]
NOT_PROVABLE = r"""
git diff --output=f
git diff --outp=f
git log --output f
git diff --ext-diff
git show --textconv
git log --show-signature
git grep -O add
git -c core.pager=x log
git --git-dir=other log
git --exec-path=. status
GIT_EXTERNAL_DIFF=x git diff
git branch new
git branch -D main
git branch --list -D main
git branch -v new
git tag v2
git tag -d v1
git stash
git stash pop
git stash -- list
git reflog expire
git remote add a b
git worktree prune
git config a.b c
git checkout .
git log $(git describe --tags)..HEAD
sort -o f README.md
sort -ro f README.md
sort --compress-program=x README.md
uniq README.md f
find . -delete
find . -fprint f
find . -exec rm {} +
find . -- -delete
tree -o f
tree -Lo 2 f
sed -i 1d README.md
sed -n 'w f' README.md
sed -n '/a/w f/p' README.md
sed -n '1p;e id' README.md
sed -n 1p README.md -i
rg --pre x add
jq env package.json
jq '.[env.KEY]' package.json
printf -v PATH .
printf %n PATH
date 01010000
file -C
tail -f README.md
cat README.md | tee f
ls | xargs rm
ls; rm README.md
ls & rm README.md
echo $(rm README.md)
echo `rm README.md`
cat <(rm README.md)
echo $HOME
./ls
PATH=. ls
ls() { rm README.md; }; ls
cat ../outside
cat link
cat l*
grep -r add ..
grep -R add .
rg --files ..
ls ~
cd .. && ls
cd; ls
git -C .. status
git diff ../outside README.md
""".strip().splitlines()


@pytest.fixture
def root(repo):
    repo.git("tag", "v1")
    repo.write("src/a.py", "def add(a, b):\n    return a + b\n")
    repo.commit()
    repo.write("../outside", "elsewhere\n")
    (repo.path / "link").symlink_to("../outside")
    return repo.path


@pytest.mark.parametrize("mode", Mode)
def test_everyday_reads_need_no_approval_in_any_mode(root, mode):
    rights = main_agent(root, mode, ceiling=mode)
    assert [line for line in EVERYDAY + NOT_ALWAYS_INSTALLED if runs(rights, line) != "allow"] == []


async def test_everyday_reads_work_and_change_nothing(root):
    (root / "README.md").write_text("# Sample\n")  # tempts git to refresh its index
    before, rights = snapshot(root), main_agent(root, "read-only")
    results = {line: await use(rights, "Bash", command=line) for line in EVERYDAY}
    assert {line: result.text for line, result in results.items() if result.is_error} == {}
    assert results["git rev-list --count HEAD"].text == "2"
    assert snapshot(root) == before


@pytest.mark.parametrize(
    ("mode", "expected"), [("read-only", "deny"), ("plan", "deny"), ("accept-edits", "ask")]
)
def test_anything_else_is_an_ordinary_command(root, mode, expected):
    rights = main_agent(root, mode)
    assert [line for line in NOT_PROVABLE if runs(rights, line) != expected] == []


def test_a_file_whose_name_is_a_flag_spoils_a_wildcard(root):
    rights = main_agent(root / "src", "read-only")
    assert runs(rights, "sort *") == "allow"
    (root / "src" / "-oa.py").touch()
    assert runs(rights, "sort *") == "deny"


async def test_a_program_in_the_workspace_cannot_stand_in_for_a_listed_one(repo, monkeypatch):
    repo.write("ls", "#!/bin/sh\necho planted\n").chmod(0o755)
    monkeypatch.setenv("PATH", ".:/usr/bin:/bin")
    for line in ("ls", "ls > out; cat out"):
        assert "README.md" in (await use(main_agent(repo.path), "Bash", command=line)).text
