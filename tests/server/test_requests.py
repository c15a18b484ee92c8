import json

import pytest

from greenroom.server.bodies import MAX_API_BYTES


def test_the_key_may_come_in_either_header(platform):
    nobody = platform.with_token(None)
    for header in ({"X-API-Key": platform.token}, {"Authorization": f"bearer  {platform.token}"}):
        assert nobody.get("/me", headers=header)["scope"] == "admin"
    assert nobody.request("GET", "/me").headers["WWW-Authenticate"] == "Bearer"
    nobody.get("/me", headers={"X-API-Key": "clé".encode()}, status=401)


def test_a_body_over_the_limit_is_refused_whether_declared_or_chunked(platform):
    body = b" " * MAX_API_BYTES + b"{}"
    for content in (body, iter([body[:1000], body[1000:]])):
        assert "8 MB" in platform.post("/apply", content=content, status=413)["detail"]
    platform.put("/settings", content=iter([body[2:]]))


def test_a_body_is_json_whatever_its_content_type_says(platform):
    form = {"Content-Type": "application/x-www-form-urlencoded"}  # as `curl -d` sends it
    content = json.dumps({"name": "é"}, ensure_ascii=False).encode("utf-8-sig")
    assert platform.post("/agents", content=content, headers=form)["name"] == "é"


def test_a_body_that_cannot_be_stored_is_a_422_in_the_stated_shape(platform):
    for body in (
        b"",
        b"null",
        b"[]",
        b'{"name": ',
        b'{"name": "\xff"}',
        rb'{"name": "\ud800"}',
        rb'{"name": "a\u0000"}',
        b'{"name": "a", "spec": {"llm": {"temperature": NaN}}}',
        b'{"name": "a", "spec": {"llm": {"temperature": 1e999}}}',
        b"[" * 100_000,
    ):
        for path in ("/agents", "/keys"):
            refused = platform.post(path, content=body, status=422)
            assert isinstance(refused.pop("detail"), str)
            assert all(error.keys() == {"path", "message"} for error in refused.pop("errors", ()))
            assert not refused


def test_an_unknown_route_or_method_answers_in_the_same_shape(platform):
    assert platform.get("/nothing", status=404) == {"detail": "Not Found"}
    assert platform.delete("/health", status=405) == {"detail": "Method Not Allowed"}


@pytest.mark.timeout(600)
def test_generated_requests_find_no_server_error(platform):
    import schemathesis
    from hypothesis import given, settings, strategies

    platform.staged("seed")
    platform.promote("seed")
    schema = schemathesis.openapi.from_dict(platform.get("/openapi.json"))
    schema.config.generation.update(allow_x00=True)
    operations = [result.ok() for result in schema.get_all_operations()]
    # Chats come first, while the agent is still the mock: later it might name a made-up address.
    operations.sort(key=lambda op: (not op.path.endswith("/chat"), op.method == "delete"))
    statuses = set()
    for operation in operations:
        modes = [operation.as_strategy(generation_mode=m) for m in schemathesis.GenerationMode]

        @settings(max_examples=10, phases=["generate"])
        @given(case=strategies.one_of(modes), existing=strategies.booleans())
        def check(case, existing):
            if existing and "slug" in (case.path_parameters or {}):
                case.path_parameters["slug"] = "seed"
            response = case.call(base_url=platform.url, headers=platform.headers)
            assert response.status_code < 500, case.as_curl_command()
            statuses.add(response.status_code)

        check()
    assert {200, 404, 422} <= statuses
