import dataclasses
import html.parser
import os
import re
import shutil
import subprocess
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
import tensorflow as tf
from scipy.sparse import csgraph

from tests import toy_tasks
from verification.io.tables import format_table
from verification.logic.parser import parse
from verification.statistical import claims
from verification.statistical.evidence import Evidence
from wae_mdp import api, report
from wae_mdp.certification.certificate import compile_certificate
from wae_mdp.report import figures, graph, plots, summary
from wae_mdp.report.sample import Sample

HOSTILE = "</code><script>document.title = 'ran'</script><img src=x>"


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.texts += [data.strip()] if data.strip() else []


@pytest.fixture(scope="module")
def page_text(ladder_run):
    run = api.load(ladder_run)
    run.certificate["labels"]["top"] = HOSTILE
    run.certificate["environment"]["name"] += HOSTILE
    return report.render(Evidence.of(ladder_run), run.certificate)


def test_the_page_needs_no_other_file_and_users_text_stays_text(page_text):
    page = Page(page_text)
    assert not {"script", "img", "link"} & set(page.tags)
    assert not {"src", "href"} & page.attributes
    assert HOSTILE in page.texts and 'P<=0.05 [F "fell"]' in page.texts


def test_a_browser_shows_the_verdict_first_and_every_figure(page_text, tmp_path):
    browser = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    if not browser:
        pytest.skip("needs Chromium")
    (tmp_path / "report.html").write_text(page_text, encoding="utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--dump-dom"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *flags, f"--user-data-dir={tmp_path / 'profile'}"]
    command.append((tmp_path / "report.html").as_uri())
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    page = Page(shown)
    assert page.texts[0].endswith(": certificate")
    banner = next(i for i, text in enumerate(page.texts) if '"fell"] is violated: for' in text)
    headings = ["Verdicts", "What leads to failure", "The monitor", "Appendix", "abstraction bound"]
    places = [banner, *map(page.texts.index, headings)]
    assert places == sorted(places)
    assert page.tags.count("svg") == 13 and "nan" not in re.findall(r"[a-z]+", shown)


def test_a_ruler_draws_each_interval_and_the_threshold_where_its_axis_has_them(
    ladder_run, page_text
):
    claim = api.load(ladder_run).certificate["claims"][0]
    drawing = ElementTree.fromstring(re.search(r'<svg class="ruler".*?</svg>', page_text, re.S)[0])
    ticks = [
        (float(t.get("x")), float(t.text)) for t in drawing.iter("text") if t.get("class") == "tick"
    ]
    value_at = np.poly1d(np.polyfit(*zip(*ticks, strict=True), 1))
    lefts, widths = (
        np.array([float(r.get(key)) for r in drawing.iter("rect")]) for key in ("x", "width")
    )
    intervals = [claim[key] for key in ("teacher", "teacher_value", "real", "value") if claim[key]]
    assert value_at(lefts + 2) == pytest.approx([i["lower"] for i in intervals], abs=2e-4)
    assert value_at(lefts + widths - 2) == pytest.approx([i["upper"] for i in intervals], abs=2e-4)
    (line,) = (line for line in drawing.iter("line") if line.get("class") == "threshold")
    assert value_at(float(line.get("x1"))) == pytest.approx(0.05, abs=2e-4)


@pytest.mark.parametrize("claim", ["monitored", 'P=? [F "top"]'])
def test_the_plotted_risks_are_the_known_ones(ladder_run, claim):
    """Without a monitor they are the model's, and of the rarer outcome where nothing says which."""
    evidence = Evidence.of(ladder_run)
    monitored = claim == "monitored"
    sample = Sample(evidence, evidence.facts if monitored else {"claims": [{"property": claim}]})
    falls = 1 - (1 - toy_tasks.SLIP) ** (toy_tasks.RUNGS - sample.observations[:, 0])
    alive = sample.outcomes.is_open[sample.at]
    assert sample.risks[sample.at][alive] == pytest.approx(falls[alive], abs=0.025)
    plot = figures.calibration(sample)[0]
    predicted, observed = (
        plot.x.low + np.ptp([plot.x.low, plot.x.high]) * np.array(x)
        for x in list(zip(*plot.dots, strict=True))[:2]
    )
    assert predicted.max() == pytest.approx(toy_tasks.FALLS, abs=0.025)
    assert observed == pytest.approx(predicted, abs=0.05)


def test_the_graph_is_connected_and_a_fall_is_red_however_few_nodes_it_has(ladder_run, monkeypatch):
    monkeypatch.setattr(graph, "MAX_CODES", 2)
    monkeypatch.setattr(graph, "MIN_CHANCE", 1)
    evidence = Evidence.of(ladder_run)
    drawn = graph.latent_graph(Sample(evidence, evidence.facts))
    nodes, legend = drawn["nodes"], dict(drawn["legend"])
    linked = np.zeros((len(nodes), len(nodes)))
    for one, other, _ in drawn["edges"]:
        linked[nodes.index(one), nodes.index(other)] = 1
    assert csgraph.connected_components(linked, directed=False)[0] == 1
    for label, risk in ("fell", 1), ("top", 0):
        assert {n["fill"] for n in nodes if label in legend[n["letter"]]} == {plots.heat(risk)}


def test_no_axis_shows_an_impossible_probability():
    for value in 0, 1:
        entry = dict.fromkeys(["teacher", "real", "teacher_value"])
        entry |= {"property": 'P=? [F "a"]', "value": {"lower": value, "upper": value}}
        ticks = [float(text) for _, text in figures.claim_ruler(entry, ["a"])["axis"].ticks()]
        assert value in ticks and 0 <= min(ticks) <= max(ticks) <= 1


def test_the_partition_has_no_binary_axis():
    values = np.random.default_rng(0).random((300, 3))
    values[:, 0] = values[:, 0] > 0.5
    index, columns = values[:, 0].astype(int), ["leg", "x", "y"]
    sample = SimpleNamespace(
        observations=values, index=index, at=np.arange(300), columns=columns, risks=values[:, 1]
    )
    for plot in figures.partition(sample, ["leg"]).values():
        assert (plot.x.name, plot.y.name) == ("x", "y")


def test_the_terminal_leads_with_the_verdict_and_ends_with_the_papers_bounds(ladder_run):
    certificate = api.load(ladder_run).certificate
    text = summary.summarise(ladder_run, certificate).strip()
    assert text.startswith('P<=0.05 [F "fell"] is violated: for the teacher, the real value is in')
    assert text.index("monitor") < text.index("Appendix") < text.index("vacuous")


def test_a_shield_that_is_not_shown_to_help_is_in_the_first_sentence(ladder_run):
    certificate = api.load(ladder_run).certificate
    change = {"before": 0.2, "after": 0.19, "estimate": -0.01, "lower": -0.03, "upper": 0.01}
    shield = dict.fromkeys(["failure", "return"], change | {"method": "betting"})
    shield |= {"property": "P", "verdict": "not shown to be safer", "confidence": 0.9}
    certificate["shield"], certificate["terms"]["hashes"]["shield"] = (
        shield | {"overridden": 0.25},
        "0",
    )
    sentence = summary.verdict(certificate)[1]
    assert sentence.startswith("With the shield") and sentence.endswith("not shown to be safer.")
    page = report.render(Evidence.of(ladder_run), certificate)
    for text in page, summary.summarise(ladder_run, certificate):
        assert "from 0.2 to 0.19" in text and "25%" in text


def test_a_model_outside_the_real_interval_is_pointed_out_everywhere(ladder_run):
    evidence = Evidence.of(ladder_run)
    properties = [parse('P=? [F "fell"]', evidence.label_names)]
    assert claims.answer(evidence, properties)[0]["model_disagrees"] is False
    model = evidence.models["latent"]
    evidence.models["latent"] = dataclasses.replace(model, labels=np.zeros_like(model.labels))
    certificate = compile_certificate(evidence, properties)
    assert certificate["claims"][0]["model_disagrees"] is True
    for text in (format_table(certificate["claims"]), report.render(evidence, certificate)):
        assert "The model of the latent policy lies outside the real interval" in text


def test_the_least_familiar_states_are_the_saved_models_own(ladder_run, page_text):
    rows = Sample(Evidence.of(ladder_run), {"claims": []}).least_familiar()
    saved = tf.saved_model.load(str(ladder_run / "model")).signatures
    states = tf.constant([row["state"] for row in rows], tf.int64)
    scores = saved["unfamiliarity"](state=states)["unfamiliarity"].numpy()
    assert len(rows) > 1 and np.all(np.diff(scores) < 0)
    assert np.allclose(
        [row["typical"] for row in rows], saved["describe"](state=states)["observation"]
    )
    assert f"<tr><td>{scores[0]:.1f}" in page_text
