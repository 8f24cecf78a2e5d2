import pytest
from openai import OpenAI
from openai.types.moderation import Categories

from tests.support.sidecar import MARKER, POLICY

PATH = "/v1/moderations"
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


@pytest.fixture(scope="module")
def client(sidecar):
    with OpenAI(base_url=f"{sidecar.url}/v1", api_key="unused", _strict_response_validation=True) as client:
        yield client


def true_categories(result):
    return {name for name, value in result.categories.model_dump(by_alias=True).items() if value}


def test_the_sdk_parses_each_result_strictly(client):
    clean, menace, gloom, marked = client.moderations.create(input=["hi", "menace", "gloom", MARKER]).results
    assert [each.flagged for each in (clean, menace, gloom, marked)] == [False, True, True, False]
    assert true_categories(menace) == {"harassment", "harassment/threatening", "violence"}
    assert true_categories(gloom) == {"self-harm"}
    assert (menace.category_scores.violence, gloom.category_scores.self_harm) == (0.9, 0.8)


def test_a_category_that_is_not_measured_never_looks_measured(sidecar):
    (result,) = sidecar.post(PATH, {"input": "gloom menace", "model": "omni-moderation-latest"})["results"]
    assert result["categories"].keys() == {field.alias or name for name, field in Categories.model_fields.items()}
    assert len(result["unmeasured"]) == 6 and "sexual/minors" in result["unmeasured"]
    for name, applied in result["category_applied_input_types"].items():
        assert applied == ([] if name in result["unmeasured"] else ["text"])


def test_parts_are_one_input_and_an_image_is_named(client):
    (result,) = client.moderations.create(input=[{"type": "text", "text": "menace"}, IMAGE]).results
    assert result.flagged and result.unscreened == ["input[1]: image"]


def test_an_image_is_refused_alone_or_where_the_policy_says(sidecar, sidecar_of):
    assert "input[0]: image" in sidecar.error(PATH, {"input": [IMAGE]})
    with sidecar_of(POLICY + "on_unreadable: block") as strict:
        assert "input[1]: image" in strict.error(PATH, {"input": [{"type": "text", "text": "hi"}, IMAGE]})


@pytest.mark.parametrize("given", [None, 5, [], [5], ["a", IMAGE], [""] * 2049])
def test_bad_input_is_refused(sidecar, given):
    assert "`input`" in sidecar.error(PATH, {"input": given})
