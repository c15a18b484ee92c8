"""A promotion that waits for a second person."""


def waiting_promotion(platform, slug, text="Changed."):
    """Releases an agent, and then asks to promote an edit. `text` is its prompt and its note."""
    platform.promote(slug)
    platform.put("/promotion-rules", {"agent": slug, "when": "always"})
    platform.patch(f"/agents/{slug}", {"instructions": text})
    platform.deploy(slug)
    platform.record_test_run(slug)
    return platform.deploy(slug, "prod", status=409, note=text)["waiting"][0]
