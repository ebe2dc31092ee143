import pytest

from hpo.schemas.errors import ConflictError
from tests.support.product import named, toy_study


def test_a_winner_is_read_and_retrained_by_rest(service):
    client, http = service.client, service.http
    client.submit(toy_study("source", named("quick"), trials=2))
    best = client.wait("source", 60).best
    assert http.get("/v1/studies/source/params").json() == best.params == client.params("source")
    assert http.get("/v1/studies/source/curves").status_code == 409
    asked = {"name": "longer", "seeds": 2, "epochs": 4}
    answers = [http.post("/v1/studies/source/retrain", json=asked) for _ in range(2)]
    assert [each.status_code for each in answers] == [201, 200]
    assert client.wait("longer", 60).result.retrains == "source"
    curves = http.get("/v1/studies/longer/curves")
    assert curves.headers["content-type"].startswith("text/csv")
    assert curves.text == client.curves("longer") and len(curves.text.splitlines()) == 1 + 2 * 4
    assert http.get("/v1/studies/longer/curves?trial=5").status_code == 404
    assert "Curves over seeds" in http.get("/studies/longer").text
    with pytest.raises(ConflictError, match=r"finalists.seeds was 2 and is 3"):
        client.retrain("source", "longer", seeds=3, epochs=4)
    refused = http.post("/v1/studies/source/retrain", json={"name": "x", "steps": True})
    assert refused.status_code == 422 and "steps is True" in refused.text
