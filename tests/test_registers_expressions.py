"""The expression language: each line is a setting, then `=>` and its text for the record below, or `!` and an error."""

from pathlib import Path
from xml.sax.saxutils import quoteattr

import pytest

import headrace as hr
from headrace.plan.printer import show_plan

RECORD = "Tag No,Bore,Ratio,Blank,Code,When\nP-7a12,80,2.5,,007,2024-03-09T23:30:05-02:00\n"
LIBRARY = """{"Name": "Plant", "Version": 1.10, "InfoInterface:Data Sources": {"HeaderRow": 2,
  "Tags": {"Category": "Tag", "ERP": {"IDExpression": "X-{{ @Code }}", "HeaderRow": ""}, "CAD": {"Category": "Doc"}}}}"""

VALUES = r"""
a $b @c \ {{ @[tag no] }}/{{ @BORE }}{{ @Blank }}{{ @Nowhere.fallback('') }} => a $b @c \ P-7a12/80
{{ 'O''Ring }} # $x' }} => O'Ring }} # $x
{{ 1 <# a #> + /* b */ 2 # c }} => 3
{{ 5.add(6) }} {{ 1.5.plus(1) }} {{ 2 * 3 + 4 % 3 - -1 }} {{ (1 + 2) * 3 }} => 11 2.5 8 9
{{ '10'.DIV(2) }} {{ @Bore / 3 }} {{ @Ratio / 2 }} {{ -7.div(2) }} {{ 7.0 / 2 }} {{ @Blank.add(1) }}| => 5 26 1.25 -3 3.5 |
{{ @Code + 1 }} {{ @Code + 'x' }} {{ @Bore.mod(7) }} {{ @Ratio.multiply(2) }} {{ @Bore.minus(@Ratio) }} {{ -@Bore }} => 8 007x 3 5 77.5 -80
{{ @Code = 7 }} {{ @Code == '7' }} {{ @[Tag No] equals 'p-7A12' }} {{ @Blank = '' }} {{ @Bore <> 80.0 }} => true false true true false
{{ @Bore > 9 }} {{ @Bore > '9' }} {{ @Blank < 1 }} {{ not @Blank > 1 }} {{ 'a' <= 'B' }} => true false false true true
{{ @Bore in [1, 80] }} {{ 'B' in ['a', 'b'] }} {{ 'c' not in ['a'] }} {{ 'b'.inList('x', 'a,B'.split(',')) }} {{ 1 in [] }} {{ 'y' in $letters }} => true true true true false true
{{ if @Bore.greaterThan(50) and not @Blank then 'big' else 'small' }} {{ if false then 1 }}{{ @Blank or true }} => big true
{{ if @[Tag No].isNumber then @[Tag No].add(1) else 'text' }} => text
{{ COALESCE(@Blank, $nothing, 'gen') }} {{ @Blank ?? @Code }} {{ @Blank.length.fallback(9) }} {{ 0.fallback(1) }} => gen 007 9 0
{{ '-'.join('A', @Blank, ['B', 3]) }} {{ concat('a', 1, 2.0, true) }} {{ @Code.join('x', 'y') }} => A-B-3 a12true x007y
{{ 'b'.map('a', 1, 'B', 2) }} {{ 'z'.map('a', 1) }} {{ 'z'.translate('a', 1, 'none') }} {{ @Code.map(7, 'seven') }} => 2 z none seven
{{ collect(9, @Bore, '').maxValue }} {{ ['b', 'a', 10].minValue }} {{ ['', 'x', 'y'].firstValue }} {{ [1, 2].lastValue }} {{ [1, ''].countValues }} => 80 10 x 2 1
{{ @Blank.isSet }} {{ ' '.isSet }} {{ $nothing.isUnset }} {{ 'TRUE'.isTrue }} {{ 'no'.isTrue }} {{ 'no'.isFalse }} {{ @Blank.isFalse }} => false true true true false false true
{{ 'aB cD'.toLower }}|{{ 'aB'.toUpperCase }}|{{ 'aB cD'.toTitle }}|{{ ' a  b '.trim }}|{{ ' a  b '.sanitise }} => ab cd|AB|Ab Cd|a  b|a b
{{ 'valve'.substring(3, 9) }} {{ 'valve'.substring(2, 2) }} {{ 'valve'.left(2) }} {{ 'valve'.right(9) }} {{ 'valve'.right(2) }} {{ 'vålve'.len }} => lve al va valve ve 5
{{ '20PT7'.leadingDigits }} {{ '20PT7'.trailingDigits }} {{ 'PT7x'.leadingLetters }} {{ 'PT7x'.trailingLetters }} {{ 'x'.leadingDigits }}| => 20 7 PT x |
{{ @[Tag No].padNumbers(3) }} {{ '0001234'.padnumbers(3) }} {{ 12.padNumbers(4) }} {{ '-5'.padNumbers(3) }} => P-007a012 0001234 0012 -005
{{ 'a.b.c'.replace('.', '$1') }} {{ 'a-b-c'.before('-') }} {{ 'a-b-c'.after('-') }} {{ 'a'.before('-') }} {{ 'a'.after('-') }}| => a$1b$1c a b-c a |
{{ @[Tag No].contains('A1') }} {{ 'ab'.contains('.') }} {{ 'ab'.startsWith('A') }} {{ 'ab'.endsWith('a') }} {{ @[Tag No].matches('^p-\d') }} => true false true false true
{{ '{a}'.fixAnetId }} {{ 2.5.round }} {{ @Ratio.divide(3).round(2) }} => (a) 3 0.83
{{ @Bore.between(1, 80) }} {{ @Blank.inRange(0, 1) }} {{ @Ratio.lessThan(3) }} {{ @Code.isInteger }} {{ @Ratio.isInteger }} {{ 'NaN'.isNumber }} => true false true true false false
{{ -3.isOdd }} {{ @Bore.isEven }} {{ @Blank.isEven }} {{ @Bore.isMultipleOf(16) }} {{ @Ratio.isOdd }} => true true false true false
{{ @When.date }} {{ @When.utc }} {{ @When.toUtc.dateStamp }} {{ @When.timestamp }} {{ @When.isoTimestamp }} => 2024-03-09 2024-03-10T01:30:05Z 20240310 20240309-233005 2024-03-09T23:30:05
{{ @When.day }} {{ @When.month }} {{ @When.year }} {{ @When.dayOfYear }} {{ @When.dayOfWeek }} {{ @Blank.year }}{{ @Blank.date }}| => 9 3 2024 69 Saturday |
{{ '01/02/2024'.toIsoDate('dd/MM/yyyy') }} {{ '9 Mar 2024 14:05'.toStdDate }} {{ now.year > 2020 }} {{ now = now() }} => 2024-02-01 2024-03-09T14:05:00 true true
{{ requireRegiVersion(2.7) }} {{ requireRegiVersion(2.10) }} {{ requireRegiVersion('2.7.0') }} {{ requireRegiVersion(2) }} => true false true true
{{ getClosestExtension($erp, 'headerrow') }} {{ getClosestAnnotation($erp, 'Category') }} {{ getClosestExtension($erp, 'None').isUnset }} => 2 Tag true
{{ getClosestExtension($erp, 'IDExpression').evaluate }} {{ getExtension('*:Data Sources/Tags/Category') }} {{ getExtension($erp, 'Category') }}| => X-007 Tag |
{{ getExtensions('*:Data Sources/Tags/*/Category') }} {{ getClassLibraryName }} {{ getClassLibraryVersion }} {{ getMatchingExtensionUri('*/Tags/C?D') }} => Doc Plant 1.10 InfoInterface:Data Sources/Tags/CAD
{{ $[!key].length }} {{ '{{ $[!key].isUnset }} {{ $derived.isUnset }} {{ $erp.isSet }}'.evaluate() }} => 6 true true true
""".strip().splitlines()

ERRORS = r"""
{{ @Bore ! this `{{` is never closed
{{ @Bore.toUper }} ! did you mean `toUpper`?
{{ Bore }} ! an attribute is `@Bore`
{{ "a" }} ! text goes in single quotes
{{ 'a'.left }} ! `left` cannot take 1 value
{{ 1 + }} ! expected a value, but found `}}`
{{ @Bore.fieldUnits }} ! needs AVEVA's own data
{{ $[file.name] }} ! pin it in the reader
{{ @Code.evaluate }} ! is needed before records flow
{{ $loop.evaluate }} ! `evaluate` nests more than 16 deep
{{ @[Tag No].add(1) }} ! record.csv:2:1: error[E0402]: 'P-7a12' is not a number
{{ @Bore / 0 }} ! 80 cannot be divided by 0
{{ if @Code then 1 }} ! a condition must be true, false or unset
{{ $[this.waypoint.index] }} ! needs a waypoint to be read or written before it
""".strip().splitlines()


def load(*settings):
    Path("record.csv").write_text(RECORD)
    Path("library.json").write_text(LIBRARY)
    rules = "".join(f"<add name='value {n}' value={quoteattr(setting)} />" for n, setting in enumerate(settings))
    Path("pipeline.xml").write_text(f"""<pipeline>
      <variable name="ClassLibraryPath" value="library.json" />
      <variable name="erp" value="InfoInterface:Data Sources/Tags/ERP" />
      <variable name="letters" value="{{{{ ['x', 'Y'] }}}}" />
      <variable name="loop" value="{{{{ '{{{{ $loop.evaluate }}}}' }}}}" />
      <variable name="!key" value="s3cr3t" /><variable name="derived" value="-{{{{ $[!key] }}}}" />
      <read><file file="record.csv"><text /></file></read>
      <modify>{rules}</modify>
      <write><file file="result.csv"><text /></file></write>
    </pipeline>""")
    return hr.load("pipeline.xml")


def test_values_and_the_same_from_the_printed_plan(folder):
    settings, expected = zip(*(line.split(" => ") for line in VALUES), strict=True)
    pipeline = load(*settings)
    (output,) = pipeline.run(on_warning=lambda _: None).outputs.values()
    assert list(zip(settings, output.to_polars().row(0)[6:], strict=True)) == list(zip(settings, expected, strict=True))
    printed = show_plan(pipeline.program().plan)
    assert "s3cr3t" not in printed
    hr.pipeline(printed, params={"key": "s3cr3t"}).run(output="native")
    assert Path("native/result.csv").read_bytes() == output.path.read_bytes()


@pytest.mark.parametrize("line", ERRORS)
def test_error(line, folder):
    setting, expected = line.split(" ! ")
    with pytest.raises(hr.HeadraceError) as caught:
        load(setting).run()
    assert expected in str(caught.value)


@pytest.mark.parametrize("text", ["(" * 5000 + "1" + ")" * 5000, "1" + "+1" * 5000, "1" + ".trim" * 5000])
def test_a_deep_expression_is_refused(text, folder):
    with pytest.raises(hr.HeadraceError, match="nests more than"):
        load("{{ " + text + " }}").check()
