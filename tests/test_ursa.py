"""Ursa's script and classes, and the pairing of people."""

import math
import random
import re
import shutil
from collections import Counter

import polars as pl
import pytest

import headrace as hr
from headrace.compat.ursactl.core.exc import UrsaCtlError, UrsaProjectNotDefined

rdflib = pytest.importorskip("rdflib")
SPOUSE, GENDER = "<https://schema.org/spouse>", "<https://schema.org/gender>"
PIPELINES = """
path: people/make
seeders: [{generator: {path: seeders/people, configuration: {count: "{{n}}"}}}]
generators: {gender: {generator: {path: mappers/people/gender}}}
---
path: people/pair
seeders: [{dataset: {path: "{{from}}"}}]
generators:
  pair: {generator: {path: reducers/people/pairer, configuration: {sameValueMatchChance: "{{p}}", rule: "{{rule}}"}}}
"""


@pytest.fixture
def project(folder):
    (folder / "ursa/pipelines").mkdir(parents=True)
    (folder / "ursa/pipelines/people.yaml").write_text(PIPELINES)
    return hr.Project()


def links(dataset, predicate):
    return dataset.to_polars().filter(predicate=predicate).select("subject", "object").rows()


def table(text):
    return [[float(cell) for cell in re.findall(r"[\d.]+", line)] for line in text.splitlines() if "%" in line]


def test_the_tutorial_script_prints_its_table_within_sampling_error(cli, folder, shared):
    shutil.copytree(shared / "conformance/ursa", folder / "tutorial", copy_function=shutil.copyfile)
    outcome = cli("run", "tutorial/sweep.py", "--seed", "1", "--output", "out")
    assert (outcome.status, outcome.stderr) == (0, "")
    ours, theirs = table(outcome.stdout), table((folder / "tutorial/expected-table.txt").read_text())
    assert [row[:2] for row in ours] == [row[:2] for row in theirs]
    for (_, count, same, _, none), (_, _, expected, _, _) in zip(ours, theirs, strict=True):
        # Both figures are samples of count / 2 couples.
        assert abs(same - expected) <= 3 * math.sqrt(2 * expected * (100 - expected) / (count / 2))
        assert none <= (400 / math.sqrt(count) if expected == 0 else 1)


@pytest.mark.parametrize("rule", ["fitted", "literal"])
def test_nobody_has_two_partners_and_each_link_goes_both_ways(project, rule):
    people = project.pipeline("people/make").run({"n": 6001}, seed=1).dataset
    genders = dict(links(people, GENDER))
    assert len(genders) == len(links(people, GENDER)) == 6001
    fixed = {"from": people.path, "rule": rule}
    with hr.Project().pipeline("people/pair").sweep(fixed, {"p": [0, 0.3, 1]}, seed=2) as sweep:
        for run in sweep.pipeline_runs:
            p, pairs = run.parameters["p"], links(run.dataset, SPOUSE)
            spouse = dict(pairs)
            assert len(spouse) == len(pairs)
            assert all(spouse[b] == a != b for a, b in pairs)
            share, expected = (
                sum(genders[a] == genders[b] for a, b in pairs) / len(pairs),
                p if rule == "literal" else p / (1 + p * p / 2),
            )
            assert abs(share - expected) <= 4 * math.sqrt(expected * (1 - expected) / 3000)
            more, fewer = sorted(Counter(genders.values()).values(), reverse=True)
            assert 6001 - len(pairs) == (more - fewer if p == 0 else 1)
    again = project.pipeline("people/pair").run({**fixed, "from": sweep.pipeline_runs[0].dataset.path, "p": 1})
    assert max(Counter(a for a, _ in links(again.dataset, SPOUSE)).values()) == 1


def test_the_pair_step_on_any_number_of_keys(folder):
    draw = random.Random(3)
    for _ in range(40):
        keys = draw.choices(["a", "b", "c", "d", None][: draw.randint(1, 5)], k=draw.choice([0, 1, 2, 3, 9, 40]))
        same, frame = draw.choice([0, 0.5, 1]), pl.DataFrame({"key": keys}, {"key": pl.String}).with_row_index("id")
        run = hr.pipeline(f"input('t') -> pair(key, {same}) -> select({{id, other: partner.id}})", inputs={"t": frame})
        rows = next(iter(run.run(output="out", seed=1).outputs.values())).to_polars()
        assert rows["id"].to_list() == list(range(len(keys)))
        partner = dict(rows.drop_nulls().rows())
        assert all(partner[b] == a != b for a, b in partner.items())
        sizes, alike = Counter(keys).values(), {keys[a] == keys[b] for a, b in partner.items()}
        most = {
            0: min(len(keys) // 2, len(keys) - max(sizes, default=0)),
            0.5: len(keys) // 2,
            1: sum(n // 2 for n in sizes),
        }
        assert len(partner) == 2 * most[same]
        assert same == 0.5 or alike <= {same == 1}


def test_a_dataset_gives_text_a_frame_and_answers(project):
    with project.pipeline("people/make").run({"n": 50}) as run:
        dataset = run.dataset
    graph = rdflib.Graph().parse(data=dataset.content, format=dataset.content_type)
    assert {tuple(term.n3() for term in triple) for triple in graph} == set(dataset.to_polars().rows())
    query = "SELECT ?g (COUNT(*) AS ?n) WHERE { ?p <https://schema.org/gender> ?g } GROUP BY ?g ORDER BY ?g"
    assert dataset.query(query).rows() == [(str(g), int(n)) for g, n in graph.query(query)]
    assert dataset.query("ASK { ?a ?b ?c }") is True
    assert dataset.query("CONSTRUCT { ?a a ?c } WHERE { ?a a ?c }").height == 50
    with pytest.raises(hr.HeadraceError, match="not valid SPARQL"):
        dataset.query("SELECT")
    assert [found.path for found in project.datasets()] == [dataset.path]
    assert project.Dataset(uuid=dataset.uuid).size == len(dataset.content)
    assert [pipeline.name for pipeline in project.pipelines()] == ["people/make", "people/pair"]
    assert run.provenance["parameters"] == {"n": "50"}


def test_a_failed_run_raises_on_entry_and_spares_the_others(project):
    sweep = project.pipeline("people/make").sweep(sweep_parameters={"n": [2, -1, 0]})
    assert [(run.job_status, run.dataset is None) for run in sweep.pipeline_runs] == [
        ("completed", False),
        ("failed", True),
        ("completed", False),
    ]
    with pytest.raises(UrsaCtlError, match="in the run n=-1"), sweep:
        pass


def test_there_must_be_a_project(folder):
    with pytest.raises(UrsaProjectNotDefined):
        hr.Project()


def test_patterns_give_what_a_sparql_engine_gives(folder):
    draw = random.Random(7)
    nodes, predicates = [f"<urn:n{n}>" for n in range(4)], ["<urn:p>", "<urn:q>"]
    (folder / "pipelines").mkdir()
    (folder / "generators").mkdir()
    (folder / "pipelines/p.yaml").write_text(
        "path: a/b\nseeders: [{dataset: {path: one.nt}}, {dataset: {path: two.nt}}]\ngenerators: {g: {generator: {path: g}}}"
    )

    def pattern():
        return " ".join(
            draw.choice(terms)
            for terms in (["?a", "?b", "?c", nodes[0]], [*predicates, "?p"], ["?a", "?b", "?c", nodes[1]])
        )

    for _ in range(25):
        graph = rdflib.Graph()
        for name in ("one.nt", "two.nt"):
            (folder / name).write_text(
                "".join(f"{draw.choice(nodes)} {draw.choice(predicates)} {draw.choice(nodes)} .\n" for _ in range(7))
            )
            graph.parse(folder / name)
        where = " . ".join(
            ["?a <urn:p> ?b", *(pattern() for _ in range(draw.randrange(3)))]
        ) + f" FILTER NOT EXISTS {{ {pattern()} }}" * draw.randrange(2)
        load = draw.choice(["?b <urn:q> ?a . ?a <urn:p> ?a", "?a <urn:r> 1", "?a ?b ?a"])
        (folder / "generators/g.yaml").write_text(
            f"path: g\ntransform: {{path: mappers/random-choice, configuration: {{choices: [1]}}}}\nextract: SELECT ?a ?b {{ {where} }}\nload: {load}"
        )
        expected = {*graph, *graph.query(f"CONSTRUCT {{ {load} }} WHERE {{ {where} }}")}
        rows = hr.load("a/b").run(output="out", on_warning=lambda _: None).outputs["dataset"].to_polars().rows()
        assert sorted(rows) == sorted(tuple(term.n3() for term in triple) for triple in expected), where


def test_a_transform_that_draws_follows_the_seed(project):
    (project.folder / "more.yaml").write_text("""
kind: transform
path: dice
type: seeder
implementation: |
  import random
  def transform(configuration):
      return [{"roll": random.random()} for _ in range(3)]
---
{kind: generator, path: dice, transform: {path: dice}, load: "_:throw <urn:roll> ?roll"}
---
{kind: pipeline, path: dice, seeders: [{generator: {path: dice}}]}
""")
    first, second = (project.pipeline("dice").sweep(repeats=2, seed=4).pipeline_runs for _ in range(2))
    assert [run.dataset.content for run in first] == [run.dataset.content for run in second]
    assert len({roll for run in first for _, roll in links(run.dataset, "<urn:roll>")}) == 6
