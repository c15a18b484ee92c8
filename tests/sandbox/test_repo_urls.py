import pytest

from greenroom.sandbox.repositories.urls import RepositoryError, check_ref, choose_repo, is_listed

REPOS = ["https://git.example.com/acme/app", "https://git.example.com/team/svc-*.git"]


@pytest.mark.parametrize(
    ("url", "listed"),
    [
        ("https://git.example.com/acme/app.git/", True),
        ("HTTPS://Git.Example.com.:443/acme/%61pp", True),
        ("https://git.example.com/team/svc-pay", True),
        ("https://git.example.com/team/svc-pay/more", False),
        ("https://git.example.com/acme/app-private", False),
        ("https://git.example.com/Acme/app", False),
        ("https://git.example.com/acme", False),
        ("http://git.example.com/acme/app", False),
        ("https://git.example.com:8443/acme/app", False),
        ("https://git.example.com.evil.example/acme/app", False),
    ],
)
def test_an_address_is_matched_by_whole_segments(url, listed):
    assert is_listed(url, REPOS) is listed


@pytest.mark.parametrize(
    "url",
    [
        *(f"https://git.example.com/team/svc-{end}" for end in ("a/../b", "a%2f..", "%252e", "*")),
        *(
            f"https://git.example.com/{end}"
            for end in ("a/%2E%2e", "a?b", "a#b", "a//b", "a\n", "")
        ),
        "https://git.example.com/a/..;/b",
        "https://me:hunter2@git.example.com/acme/app",
        "https://git.example.com\\@evil.example/acme/app",
        "ssh://git.example.com/acme/app",
        "ext::sh -c id",
        "/srv/app",
    ],
)
def test_an_unclear_address_is_refused_without_showing_a_password(url):
    with pytest.raises(RepositoryError) as caught:
        choose_repo(url, REPOS)
    assert "address" in str(caught.value) and "hunter2" not in str(caught.value)


def test_the_first_address_is_the_default_unless_it_is_a_pattern():
    assert (choose_repo("", REPOS), choose_repo("", REPOS[1:])) == (REPOS[0], "")
    with pytest.raises(RepositoryError, match=r"not among the agent's sandbox\.repos"):
        choose_repo("https://git.example.com/acme/other", REPOS)


@pytest.mark.parametrize("ref", ["--upload-pack=x", "a:b", "+a", "^a", "a*", "a b", "a\n", "a..b"])
def test_a_ref_is_never_an_option_or_a_refspec(ref):
    with pytest.raises(RepositoryError, match="not a branch"):
        check_ref(ref)
