"""Playbooks that others wrote: the tutorial's, Sifter's own suite, and those of bmeg/bmeg-etl.

The two repositories have no licence, so they are read from clones: `../.mirror/OWNER+NAME/repo`, or the same layout
under `HEADRACE_MIRROR`.
"""

import gzip
import io
import json
import os
import re
import shutil
import sqlite3
import subprocess
import tarfile
from pathlib import Path

import pytest
import yaml

import headrace as hr
from headrace import dialects
from headrace.plan.printer import show_plan


def checkout(name, target, *paths):
    mirror = Path(os.environ.get("HEADRACE_MIRROR") or Path(__file__).resolve().parents[2] / ".mirror")
    repository = mirror / f"bmeg+{name}" / "repo"
    if not repository.is_dir():
        pytest.skip(f"there is no clone of bmeg/{name} in {mirror}")
    archive = subprocess.run(["git", "-C", repository, "archive", "HEAD", *paths], capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(target, filter="data")
    return target


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    return checkout("sifter", tmp_path_factory.mktemp("sifter"), "test", "examples") / "test"


@pytest.fixture(scope="module")
def etl(tmp_path_factory):
    return checkout("bmeg-etl", tmp_path_factory.mktemp("etl"))


def lines(path):
    return (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode().splitlines()


def rows(path):
    return list(map(json.loads, lines(path)))


def test_tutorial(shared, cli, folder):
    shutil.copytree(shared / "conformance/sifter", folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    (folder / "playbook").chmod(0o755)
    assert cli("run", "playbook/zipcode.yaml").status == 0
    zips = ["36003", "36006", "36067", "36066", "36703", "36701", "36091"]
    assert lines(folder / "playbook/zip2fips") == ["ZIP\tSTCOUNTYFP", *(f"{code}\t01001" for code in zips)]
    county = {"county": "Autauga County", "id": "FIPS:01001", "projects": [], "province_state": "AL"}
    county |= {"submitter_id": "01001", "type": "summary_location"}
    assert rows(folder / "playbook/zipcode_map.zipReduce.summary_location.json.gz") == [county]

    playbook = folder / "playbook/zipcode.yaml"
    playbook.write_text(playbook.read_text().replace("    - objectCreate:", "    - debug: {}\n    - objectCreate:"))
    (seen,) = logged(cli("run", playbook))
    assert seen["zipcodes"] == [code for later in zips[1:] for code in ("36003", later)]
    assert (seen["ZIP"], seen["summary_locations"]) == ("36003", "01001")


def logged(outcome):
    assert outcome.status == 0, outcome.stderr
    return [json.loads(text) for text in re.findall(r"^\w+: (\{.*)$", outcome.stderr, re.MULTILINE)]


def run_case(suite, cli, name):
    """Run an entry of the suite, and check the numbers of lines that it lists."""
    (case,) = [c for c in yaml.safe_load((suite / "config.yaml").read_text()) if c["playbook"] == f"examples/{name}"]
    playbook = suite / case["playbook"]
    outcome = cli("run", playbook)
    assert outcome.status == 0, outcome.stderr
    files = [playbook.parent / output for output in case.get("outputs", ())]
    assert [len(lines(file)) for file in files] == case.get("LineCount", [])[: len(files)]
    return files or logged(outcome)


def test_suite_has_nine_cases(suite):
    assert len(yaml.safe_load((suite / "config.yaml").read_text())) == 9


def test_pathway_commons(suite, cli):
    _, nodes = run_case(suite, cli, "pathwaycommons/pathway_commons.yaml")
    assert lines(nodes)[0] == '{"_gid":"A1BG","_label":"Protein"}'


def test_gene_collect(suite, cli):
    (genes,) = run_case(suite, cli, "pathwaycommons/gene_collect.yaml")
    assert [(row["_from"], len(row["_to"])) for row in rows(genes)] == [("A1BG", 68), ("A1CF", 50), ("A2M", 82)]


def test_gene_table(suite, cli):
    (table,) = run_case(suite, cli, "gene-table/gene-table.yaml")
    cells = [line.split("\t") for line in lines(suite / "resources/gene2ensembl.gz")]
    assert lines(table) == ["GeneID\tEnsembl_gene_identifier", *("\t".join(c[1:3]) for c in cells if c[0] == "9606")]


def test_inline_table(suite, cli):
    (projects,) = run_case(suite, cli, "lookup/inline-table.yaml")
    codes = {"TCGA-KIRC": "1", "TCGA-SARC": "2"}
    assert rows(projects) == [r | {"id": codes.get(r["id"], r["id"])} for r in rows(suite / "resources/projects.json")]
    assert (rows(projects)[3]["id"], rows(projects)[9]["id"]) == ("2", "1")


def test_table_replace(suite, cli):
    (projects,) = run_case(suite, cli, "lookup/tsv-table-replace.yaml")
    for got, case in zip(rows(projects), rows(suite / "resources/case.json"), strict=True):
        assert got == case["project"] | {"disease_type": got["disease_type"]}
        assert [name[:6] for name in got["disease_type"]] == ["MONDO:"] * len(case["project"]["disease_type"])


def test_gdc(suite, cli):
    _, vertices, cases = run_case(suite, cli, "gdc/gdc-convert.yaml")
    shapes = {frozenset(row) for row in rows(cases)}
    assert len(shapes) == 8
    assert not {"studies", "experiments"} & set().union(*shapes)
    first = json.loads(lines(cases)[0])
    assert json.loads(lines(vertices)[0]) == first | {"_id": first["id"], "_label": "Case"}


def test_pfb(suite, cli):
    edges, vertices = run_case(suite, cli, "pfb/transform.yaml")
    assert {tuple(edge) for edge in rows(edges)} == {("from", "label", "to")}
    assert {edge["from"] for edge in rows(edges)} <= {vertex["gid"] for vertex in rows(vertices)}


def test_code_ref(suite, cli):
    assert [row["value"] for row in run_case(suite, cli, "code-ref/Pipeline.yaml")] == [2, 3, 4]


def test_flat_map(suite, cli):
    seen = run_case(suite, cli, "code-ref/flatMappipeline.yaml")
    assert sorted(row["proteins"] for row in seen if "proteins" in row) == [["O08957"], ["Q13347"], ["Q9Y296"]]
    assert [row["value"] for row in seen if "value" in row] == ["-3210373572193940992", "10011398.0_None"]


def test_sql_dump(suite, cli, folder):
    assert cli("run", suite / "examples/sqldump/sqldump.yaml", "--output", "out").status == 0
    for name in ("proteins.tsv", "mutations.tsv"):
        assert lines(folder / "out" / name) == lines(suite / "examples/sqldump/output" / name)


def test_every_playbook_lowers_to_native_text(etl, suite):
    found = [f for f in sorted(etl.rglob("*.y*ml")) if re.search(r"^pipelines:", f.read_text(), re.MULTILINE)]
    assert len(found) == 46
    for file in found:
        plan = dialects.load(dialects.Request(str(file))).plan
        again = dialects.load(dialects.Request(show_plan(plan), is_text=True)).plan
        assert [step[:2] for step in again.steps] == [step[:2] for step in plan.steps], file
        assert {e[:2] + e[3:] for e in again.edges} == {e[:2] + e[3:] for e in plan.edges}, file


def stand_in(etl, folder, playbook, files, **params):
    """Run a playbook on made-up files, and give the rows of each output by the last part of its name."""
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    run = hr.load(etl / playbook, params=params).run(output="out", on_warning=lambda _: None)
    paths = [output.path for output in run.outputs.values()]
    return {
        p.name.split(".")[-3] if p.suffix == ".gz" else p.name: rows(p) if p.suffix == ".gz" else lines(p)
        for p in paths
    }


def open_schemas(folder, *titles):
    """Classes that admit anything, where the playbook names some that its repository lacks or has since changed."""
    classes = [{"title": title, "type": "object", "additionalProperties": True} for title in titles]
    (folder / "classes.json").write_text(json.dumps({"anyOf": classes}))
    return "classes.json"


def test_table_with_python_to_a_table(etl, folder):
    gtf = '#!genome\n1\tens\tgene\t1\t9\t.\t+\t.\tgene_id "E1"; gene_name "A1";\n1\tens\tgene\t1\t9\t.\t+\t.\tgene_id "E2";\n'
    got = stand_in(etl, folder, "transform/ensembl/hugo2ensembl.yaml", {"g.gtf.gz": gtf}, gffPath="g.gtf.gz")
    assert got == {"hugo2ensembl.tsv": ["symbol\tid", "A1\tE1"]}


def test_transposed_matrix(etl, folder):
    gct = "#1.2\n2\t2\nName\tDescription\tS1\tS2\nE1.4\tA\t1.5\t0\nE2.1\tB\t2\t3\n"
    schema = open_schemas(folder, "GeneExpression")
    got = stand_in(etl, folder, "transform/gtex/gene_transform.yaml", {"m.gz": gct}, gctFile="m.gz", schema=schema)
    expected = [("Description", {}), ("S1", {"E1": 1.5, "E2": 2}), ("S2", {"E1": 0, "E2": 3})]
    assert [(row["id"], row["values"]) for row in got["gene_expression"]] == expected


def test_sqlite_and_accumulate(etl, folder):
    database = sqlite3.connect(folder / "c.db")
    database.executescript(
        """create table MOLECULE_DICTIONARY (molregno int, chembl_id text);
        create table MOLECULE_SYNONYMS (molregno int, synonyms text);
        create table COMPOUND_RECORDS (molregno int, compound_name text);
        insert into MOLECULE_DICTIONARY values (1, 'C1'), (2, NULL);
        insert into MOLECULE_SYNONYMS values (1, 'a'), (1, 'b'), (2, 'c');"""
    )
    database.close()
    stand_in(etl, folder, "transform/chembl/synonyms.yml", {}, sqlite="c.db")
    short, long = (rows(folder / f"out/chemblSynonyms.{name}.synonyms.json.gz") for name in ("buildTable", "longTable"))
    assert short == [{"id": "1", "synonyms": ["a", "b"]}, {"id": "2", "synonyms": ["c"]}]
    assert long == [{"id": "C1", "synonyms": "a"}, {"id": "C1", "synonyms": "b"}, {"id": "", "synonyms": "c"}]


def test_one_large_document(etl, folder):
    node = {"id": "http://purl.obolibrary.org/obo/MONDO_1", "meta": {"definition": {"xrefs": ["NCIT:7", "X:1"]}}}
    files = {"m.json": json.dumps({"graphs": [{"nodes": [node, {"id": "bare"}]}]}, indent=2)}
    got = stand_in(etl, folder, "transform/mondo/ncit2mondo_table.yaml", files, mondo="m.json")
    assert got == {"mapping": [{"mondo_id": "MONDO_1", "ncit_id": "NCIT:7"}]}


def test_intervals(etl, folder):
    features = [{"transcript": "T1", "start": 1, "end": 10}, {"transcript": "T1", "start": "10", "end": "20"}]
    effects = [{"ensembl_transcript": name, "aa_position": at} for name, at in [("T1", 10), ("T1", "21"), ("T2", 5)]]
    files = {
        name: "".join(json.dumps(r) + "\n" for r in data) for name, data in [("f.gz", features), ("e.gz", effects)]
    }
    params = {"AEPath": "e.gz", "uniprotFeatures": "f.gz", "schema": open_schemas(folder, "AlleleEffect")}
    got = stand_in(etl, folder, "normalize/allele/annotate_peptide.yaml", files, **params)
    assert [row.get("features", "absent") for row in got["AlleleEffect"]] == [features, [], "absent"]


def test_glob_and_lookup_in_a_pipeline(etl, folder):
    listed = {"id": "f1", "data_format": "TSV", "cases": [{"samples": [{"portions": [{"analytes": [{"aliquots": [{"aliquot_id": "A9"}]}]}]}]}]}  # fmt: skip
    files = {f"rna/{name}.tsv": f"# model\ngene_id\ttpm_unstranded\nN_unmapped\t\nE1.2\t{value}\n" for name, value in [("f1", 4.5), ("f2", 6)]}  # fmt: skip
    params = {"data": "rna", "fileData": "files.json", "schema": open_schemas(folder, "GeneExpression")}
    got = stand_in(
        etl, folder, "transform/gdc/rna-expression.yaml", files | {"files.json": json.dumps(listed)}, **params
    )
    seen = [(row["id"], row["values"], row.get("aliquot")) for row in got["gene_rnaseq"]]
    assert seen == [("f1", {"E1": 4.5}, [{"id": "A9"}]), ("f2", {"E1": 6}, None)]


def test_xml_rename_split_and_replace(etl, folder):
    files = {
        "m.xml": '<MSIGDB><GENESET SYSTEMATIC_NAME="M1" MEMBERS_EZID="1,2" PMID=""/><GENESET SYSTEMATIC_NAME="M2" MEMBERS_EZID="2" PMID="77"/></MSIGDB>',
        "g.gz": '{"GeneID": "2", "Ensembl_gene_identifier": "ENSG2"}\n',
    }
    params = {"xmlPath": "m.xml", "gene2ensembl": "g.gz", "schema": open_schemas(folder, "GeneSet")}
    first, second = stand_in(etl, folder, "transform/msigdb/transform.yaml", files, **params)["gene_set"]
    assert first == {"genes": [{"id": "ENSG2"}], "id": "M1", "project_id": "Reference", "publications": [], "submitter_id": "M1"}  # fmt: skip
    assert second["publications"] == [{"id": "77"}]


@pytest.mark.skipif(not shutil.which("python"), reason="the plugin needs `python` on the path")
def test_plugin(etl, folder):
    files = {"go.obo": '[Term]\nid: GO:1\nname: growth\nnamespace: process\ndef: "Getting larger"\n'}
    schema = open_schemas(folder, "GeneOntologyTerm")
    (term,) = stand_in(etl, folder, "transform/go/go_obo.yaml", files, oboFile="go.obo", schema=schema)["term"]
    assert (term["id"], term["name"], term["definition"]) == ("GO:1", "growth", "Getting larger")


def test_rows_with_twenty_thousand_keys(etl, folder):
    genes = range(20_000)
    matrix = "," + ",".join(f"G{n} ({n})" for n in genes) + "\nACH-1," + ",".join(f"{n}.5" for n in genes) + "\n"
    table = "".join(f'{{"GeneID": "{n}", "Ensembl_gene_identifier": "ENSG{n}"}}\n' for n in genes[::2])
    params = {"expressionFile": "e.csv", "geneTable": "t.gz", "schema": open_schemas(folder, "GeneExpression")}
    got = stand_in(etl, folder, "transform/depmap/expression.yaml", {"e.csv": matrix, "t.gz": table}, **params)
    assert [row["values"] for row in got["GeneExpression"]] == [{f"ENSG{n}": n + 0.5 for n in genes[::2]}]


def test_reduce_and_the_real_schemas(etl, folder):
    files = {"pc/a.extSIF": "A\tbinds\tB\tsrc\t1,2\tp\n", "pc/a.complex": "C1\tP1\nC1\tP2\n"}
    got = stand_in(etl, folder, "transform/pathway_commons/transform.yaml", files, extSifBase="pc")
    assert [(row["submitterId"], row["proteins"]) for row in got["complex"]] == [("C1", ["P2", "P1"])]
    assert [row["submitterId"] for row in got["interaction"]] == ["A-binds-B"]
    assert "SRC_ID" not in got["interaction"][0]


def test_fhir_schemas_that_refer_to_each_other(etl, folder):
    patient = {"resourceType": "Patient", "id": "p", "extension": [{"url": "u", "extension": [{"url": "v", "x": 1}]}]}
    files = {"m/Patient.ndjson": json.dumps(patient | {"x": 1}) + '\n{"id": 7}\n', "m/Specimen.ndjson": "", "m/Condition.ndjson": ""}  # fmt: skip
    got = stand_in(etl, folder, "transform/cellosaurus_fhir/cellosaurus_fhir.yml", files, dir="m")
    del patient["extension"][0]["extension"][0]["x"]
    assert (got["patient"], got["specimen"]) == ([patient], [])
    assert len(got["cellosaurus.patientValidate_validate.ndjson"]) == 1
