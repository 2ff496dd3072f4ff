"""The five published examples, unchanged, on workbooks made here."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

import headrace as hr

EIWM = "{http://www.aveva.com/VNET/eiwm}"


@pytest.fixture
def example(shared, folder):
    return lambda number: shutil.copy(next((shared / "conformance/registers").glob(f"{number}-*.xml")), folder)


def workbook(path, **sheets):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if path.endswith(".xls"):
        import xlwt

        book = xlwt.Workbook()
        add, close = book.add_sheet, lambda: book.save(path)
    else:
        import xlsxwriter

        book = xlsxwriter.Workbook(path)
        add, close = book.add_worksheet, book.close
    for name, rows in sheets.items():
        sheet = add(name)
        for r, row in enumerate(rows):
            for c, cell in enumerate(row):
                if cell is not None:
                    sheet.write(r, c, cell)
    close()


def files(root, pattern="*.csv"):
    return {path.relative_to(root).as_posix(): path.read_bytes().decode() for path in Path(root).rglob(pattern)}


def test_the_first_pipeline(example, cli):
    workbook(
        "input/a.xlsx",
        Pumps=[
            ["Tag Number", "Duty", "Bore", "Note"],
            ["P-2", "  feed \n water ", 80, None],
            ["P-10", "wash", 7.5, None],
            [None, "no tag", 1, None],
            ["p-2", "spare", 80, None],
            ["P-10 ", "kept apart", "007", None],
        ],
        Area7=[["TAG NUMBER", "Maker"], ["V-1", "Acme, Inc"], ["P-10", "Ebara"]],
        Notes=[["Remark"], ["no tags here"]],
    )
    workbook("input/deep/b.XLS".lower(), Pumps=[["tag number", "duty"], ["A-1", "sump"], ["P-2", "feed water"]])
    Path("input/~$a.xlsx").write_text("an Office lock file")
    outcome = cli("run", example(1))
    assert outcome.status == 0, outcome.stderr
    assert outcome.stderr.count("the variable `waypoint-root` is not declared") == 2
    assert files("output") == {
        "Pumps_1.csv": "Tag Number,Duty,Bore,Note,Maker\r\n"
        "A-1,sump,,,\r\n"
        "P-10,wash,7.5,,Ebara\r\n"
        "P-10,kept apart,007,,\r\n"
        "P-2; p-2,feed water; spare,80,,\r\n",
        "Area00007_2.csv": 'Tag Number,Maker\r\nV-1,"Acme, Inc"\r\n',
    }


def test_variables(example, cli, monkeypatch):
    monkeypatch.setenv("path", "InfoInterface:Data Sources/ERP")
    path = example(2)
    run = hr.load(path, variables={"interface": "ERP"}).run(on_warning=lambda _: None)
    assert (run.record["name"], run.status, run.outputs) == ("Capture ERP", "succeeded", {})
    assert [w["line"] for w in run.warnings if "`path` is not declared" in w["message"]] == [7, 10, 13]
    Path("library.yaml").write_text("InfoInterface:Data Sources: {HeaderRow: 2, ERP: {FilePath: erp}}")
    names = " ".join(
        "{{ $[" + name + "] }}" for name in ("interface-path", "header-row", "first-data-row", "file-path")
    )
    shown = Path(path).read_text().replace("</pipeline>", f'<confirm where="true" message="{names}"/></pipeline>')
    for text, values in [(shown, "1 0 *"), (shown.replace("$[path]", "$[interface-path]"), "2 0 erp")]:
        Path("shown.xml").write_text(text)
        said = cli("run", "shown.xml", "v:interface=ERP", "v:ClassLibraryPath=library.yaml").stderr
        assert f"]: InfoInterface:Data Sources/ERP {values}\n" in said


def test_confirms(example, cli):
    outcome = cli("run", example(3))
    assert outcome.status == 1
    assert "3-confirm.xml:5:1: error[E0104]: $category is required" in outcome.stderr
    assert "2.7 or better" not in outcome.stderr
    assert hr.run(example(3), variables={"category": "Tag"}).record["name"] == "Consolidate $category"


def test_two_writers(example, cli):
    rows = [
        ["North", "U1", "PI", 1],
        ["North", None, "EL", 2],
        [None, "U1", "PI", 3],
        ["north", "u1", "pi", 4],
        ["..", "a/b", None, 5],
    ]
    workbook(
        "input.xls",
        Docs=[["Plant", "Unit", "Discipline", "No"], *rows[:3]],
        More=[["Plant", "Unit", "Discipline", "No"], *rows[3:]],
    )
    assert cli("run", example(4)).status == 0

    def table(*numbers):
        lines = [["Plant", "Unit", "Discipline", "No"], *(rows[n - 1] for n in numbers)]
        return "".join(",".join(str(cell or "") for cell in line) + "\r\n" for line in lines)

    assert files(".") == {
        "doc_data.csv": table(1, 2, 3, 4, 5),
        "North/U1/doc_PI_data.csv": table(1, 4),
        "North/gen/doc_EL_data.csv": table(2),
        "U1/doc_PI_data.csv": table(3),
        "_/a_b/doc__data.csv": table(5),
    }


def test_publishing(example, cli, tmp_path_factory):
    staging = tmp_path_factory.mktemp("staging")
    Path("publish.xml").write_text(
        f"""<pipelines>
        <pipeline>
          <read><file file="tags.csv"><text/></file>
            <pin><metadata name="id" value="{{{{ @Tag }}}}"/><metadata name="context" value="{{{{ @Site }}}}"/></pin></read>
          <write><waypoint folder="wp" mode="full"/></write>
        </pipeline>
        <pipeline><read><waypoint folder="wp" changes="true"/></read><include file="{Path(example(5)).name}"/></pipeline>
        </pipelines>"""
    )

    def publish(numbers):
        Path("tags.csv").write_text(
            "Tag,Site,Note\n" + "".join(f"T{n},{'A|B' * (n % 2)},{'x<y' * (n % 2)}\n" for n in numbers)
        )
        outcome = cli("run", "publish.xml", f"v:output-folder={staging}", "v:category=tags")
        assert outcome.status == 0, outcome.stderr
        return {path.name: path.stat().st_ino for path in staging.iterdir()}

    first = publish(range(5001))
    assert sorted(first) == ["000000000_null.xml", "000000001_null.xml", "000000002_null.xml"]
    (template,) = ElementTree.parse(staging / "000000001_null.xml").getroot()
    assert template.findtext(f"{EIWM}ID") == "master://tags/000000001_null.xml/full"
    objects = template.findall(f"{EIWM}Object")
    assert [item.findtext(f"{EIWM}ID") for item in objects] == [f"T{n}" for n in range(2500, 5000)]
    assert [list(item.itertext()) for item in objects[:2]] == [
        ["T2500", "Tag", "T2500"],
        ["T2501", "B", "A", "Tag", "T2501", "Site", "A|B", "Note", "x<y"],
    ]
    second = publish(range(1, 5000))
    assert second.keys() == {"000000000_null.xml", "000000001_null.xml"}
    assert [name for name in second if second[name] == first[name]] == ["000000001_null.xml"]
    assert "holds a `<write>` and no `<pipeline>`" in cli("run", example(5)).stderr
