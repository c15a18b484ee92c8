"""`apply` keeps a case that was saved on the server, until a file has it or it is dropped."""

from greenroom.agents.file_store import reference_to
from greenroom.agents.spec.dataset import write_rows
from tests.support.files import upload
from tests.support.traffic import asked, in_production, on_traffic

SPEC = {"instructions": "Wait.", "llm": {"connection": "main"}}


def test_a_saved_case_leaves_only_on_purpose(platform, model_server):
    def apply(query="", **spec):
        document = {"agents": [{"name": "desk", "spec": SPEC | spec}]}
        return " ".join(platform.post(f"/apply?{query}", document)["warnings"])

    def names():
        return [case.get("name") for case in platform.get("/agents/desk")["spec"].get("tests", [])]

    def save(name):
        new = {"name": name, "expect_contains": "please"}
        run = asked(platform, name)
        case = platform.post(f"/runs/{run}/case", new)["case"]
        again = platform.post(f"/runs/{run}/case", new | {"name": "b", "judge": "J"}, status=409)
        assert again["detail"] == f"'desk' has this case already, as '{name}'."
        return case

    platform.connect(model_server)
    apply()
    in_production(platform, model_server, None)
    edited, in_a_row, _, _ = map(save, ["edited", "in a row", "dropped", "deleted"])
    assert on_traffic(platform, 3)["summary"] == "0 of 3 answers changed"  # on both databases
    spec = platform.get("/agents/desk")["spec"]
    assert "replaces version" not in apply("dry_run=1", instructions="Hold on.")
    platform.put("/agents/desk/spec", spec | {"tests": spec["tests"][:3]})
    assert "This removes the case 'edited'" in apply("dry_run=1&drop_saved_cases=1")
    assert apply(instructions="Hold on.").count("so it is kept") == 3
    assert names() == ["edited", "in a row", "dropped"]

    upload(platform, rows := write_rows([in_a_row | {"name": "named by its input"}]))
    tests = [edited | {"judge": "Kind."}, {"name": "rows", "file": reference_to(rows)}]
    assert apply(tests=tests).count("so it is kept") == 1
    assert names() == ["edited", "rows", "dropped"]
    assert "This removes the case 'dropped'" in apply("drop_saved_cases=1", tests=tests)
    assert "case" not in apply()  # The file has had the others, and so may remove them.
    assert names() == []
