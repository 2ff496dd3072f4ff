"""Vector files that GDAL reads and writes: GeoPackage, shapefile and KML. It reads GeoJSON too."""

import os
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from headrace.extras import require
from headrace.files import shown
from headrace.formats import Format, declare
from headrace.formats._spatial import SpatialWriter
from headrace.formats.tables import ORDINAL, ORDINAL_TYPE, BatchTable, target_of
from headrace.frames.builder import Builder
from headrace.frames.geometry import as_wkb
from headrace.frames.rows import Rows
from headrace.frames.services import Services
from headrace.frames.text import as_text
from headrace.frames.values import dtype_of, type_of
from headrace.plan import types as t
from headrace.plan.diagnostics import Code, HeadraceError, error, listing, warning
from headrace.plan.spans import Place
from headrace.plan.spatial import LONLAT, Geometry

_BATCH_ROWS = 32_768
_KINDS = ("Point", "LineString", "Polygon", "MultiPoint", "MultiLineString", "MultiPolygon", "GeometryCollection")
_LISTENING = threading.Lock()


def _pyogrio() -> Any:
    from headrace.geo.gdal import binding

    return binding("pyogrio")


@contextmanager
def _remarks() -> Iterator[list[warnings.WarningMessage]]:
    """What GDAL warns of inside."""
    with _LISTENING, warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always", RuntimeWarning)
        yield heard


class VectorTable(BatchTable):
    title: str
    drivers: tuple[str, ...]
    encoding_help = "save it again as UTF-8"
    geometry = "geometry"  # its attribute's name, where the file gives none

    def __init__(self, path: Path, layer: str | None, **options: str) -> None:
        self.name, self.files = shown(path), [path]
        self._source, self._options = os.path.abspath(path), {"layer": layer, **options}
        pyogrio, pa = _pyogrio(), require("pyarrow", "geo")
        with self._refusing(), _remarks():
            self._choose_layer(pyogrio)
            about = pyogrio.read_info(self._source, **self._options)
            if about["driver"] not in self.drivers:
                raise self._refusal(f"it is in the format {about['driver']}")
            with pyogrio.open_arrow(self._source, use_pyarrow=True, **self._options) as (meta, reader):
                schema = reader.schema
        from headrace.geo.crs import of_file

        self.estimated_rows = about["features"] if about["features"] >= 0 else None
        self._wkb = (meta["geometry_name"] or "wkb_geometry") if meta["geometry_type"] else None
        fields = {f.name: type_of(_series(pa.nulls(0, f.type)).dtype) for f in schema if f.name != self._wkb}
        self.geometry = meta["geometry_name"] or self.geometry
        while self.geometry in fields:
            self.geometry += "_"
        self.type = t.Struct(({self.geometry: Geometry(of_file(meta["crs"])).or_null()} if self._wkb else {}) | fields)

    def _choose_layer(self, pyogrio: Any) -> None:
        pass

    def _refusal(self, cause: str, help: str | None = None) -> HeadraceError:
        return error(Code.INPUT, f"this cannot be read as {self.title}", Place(self.name), causes=[cause], help=help)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, OSError, ValueError) as refusal:
            cause = str(refusal).replace(self._source, self.name).partition("; It might help")[0]
            if "UTF8" in cause or isinstance(refusal, UnicodeError):
                raise self._refusal("its text is not UTF-8", self.encoding_help) from None
            raise self._refusal(cause) from None

    def batches(self, run: Services | None) -> Iterator[pl.DataFrame]:
        from headrace.geo.wkb import column_of_wkb

        opening, count = _pyogrio().open_arrow, 0
        with (
            self._refusing(),
            opening(self._source, use_pyarrow=True, batch_size=_BATCH_ROWS, **self._options) as opened,
        ):
            for batch in opened[1]:
                columns = {ORDINAL: pl.int_range(count, count := count + len(batch), dtype=ORDINAL_TYPE, eager=True)}
                for n, (name, type) in enumerate(self.type.fields.items()):
                    shapes = isinstance(type.base, Geometry)
                    column = _series(batch[self._wkb if shapes else name])
                    columns[str(n)] = column_of_wkb(column) if shapes else column.cast(dtype_of(type))
                yield pl.DataFrame(columns)

    def place(self, ordinal: int, attribute: str) -> Place:
        return Place(self.name, label=f"feature {ordinal + 1:,}")


class _Column:
    """An Arrow array by its C interface alone. Given the array itself, Polars imports much more of pyarrow."""

    def __init__(self, array: Any) -> None:
        self.__arrow_c_array__ = array.__arrow_c_array__


def _series(array: Any) -> pl.Series:
    array = getattr(array, "storage", array)
    array.validate(full=True)  # GDAL passes on text that is not UTF-8
    return pl.Series(_Column(array))


class _LayeredTable(VectorTable):
    def __init__(self, path: Path, *, layer: str | None = None) -> None:
        super().__init__(path, layer)

    def _choose_layer(self, pyogrio: Any) -> None:
        layers = dict(pyogrio.list_layers(self._source).tolist())
        names, chosen = [name for name, kind in layers.items() if kind] or list(layers), self._options["layer"]
        if chosen not in layers and (chosen or len(names) != 1):
            problem = f"it has no layer `{chosen}`" if chosen else f"it has {len(names)} layers"
            raise self._refusal(problem, f"choose one of {listing(layers)} with `layer`" if layers else None)
        self._options["layer"] = chosen or names[0]


class GeoPackageTable(_LayeredTable):
    """A GeoPackage. The geometry keeps its column's name.

    Parameters:
        layer: The table to read, where the file has several.
    """

    title, drivers = "a GeoPackage", ("GPKG",)


class KmlTable(_LayeredTable):
    """A KML file. The geometry is named `geometry`.

    Parameters:
        layer: The folder to read, where the file has several.
    """

    title, drivers = "KML", ("KML", "LIBKML")


class ShapefileTable(VectorTable):
    """An Esri shapefile, with the files beside it. The geometry is named `the_geom`.

    Parameters:
        encoding: The encoding of the attributes, where no `.cpg` file gives it or that one is wrong.
    """

    title, drivers, geometry = "a shapefile", ("ESRI Shapefile",), "the_geom"
    encoding_help = "name its encoding with the option `encoding`, such as `cp1252`"

    def __init__(self, path: Path, *, encoding: str | None = None) -> None:
        self.name = shown(path)
        beside = {p.suffix.lower(): p for p in path.parent.iterdir() if p.stem == path.stem}
        for suffix in (".shx", ".dbf"):
            if suffix not in beside:
                raise self._refusal(f"`{path.stem}{suffix}` is missing", "keep a shapefile's files together")
        with path.open("rb") as file:
            if 2 * int.from_bytes(file.read(28)[24:]) > path.stat().st_size:
                raise self._refusal("it has been cut short")
        super().__init__(path, None, **({"encoding": encoding} if encoding else {}))
        self.files = [path, *(beside[suffix] for suffix in (".shx", ".dbf", ".prj", ".cpg") if suffix in beside)]
        with beside[".dbf"].open("rb") as file:
            head = file.read(12)
        records, start, width = (int.from_bytes(head[a:b], "little") for a, b in ((4, 8), (8, 10), (10, 12)))
        if start + records * width > beside[".dbf"].stat().st_size:
            raise self._refusal(f"`{path.stem}.dbf` has been cut short")


class VectorWriter(SpatialWriter):
    """An attribute is named by the last part of its path, with a number after any repeat."""

    driver: str
    extension: str
    longest_name = 1000
    native: tuple[t.Type, ...] = (t.TEXT, t.INTEGER, t.FLOATING, t.BOOL, t.DATE)

    def __init__(self, row: t.Struct) -> None:
        super().__init__(row, f"the format {self.driver}")
        self.names: list[str] = []
        taken = {self.path[-1].casefold()} if self.driver == "GPKG" else set()
        for name in _last_names(row, self.path):
            candidate, repeat = _cut(name, self.longest_name), 0
            while candidate.casefold() in taken:
                repeat += 1
                candidate = _cut(name, self.longest_name - len(f"_{repeat}")) + f"_{repeat}"
            taken.add(candidate.casefold())
            self.names.append(candidate)

    def cells(self, run: Services, b: Builder, rows: Rows) -> list[pl.Expr]:
        geometry, cells = self.columns_of(b, rows, lambda column, type: self._cell(b, column, type))
        columns = [as_wkb(b, geometry), *cells]
        return [column.alias(str(n)) for n, column in enumerate(columns)]

    def _is_native(self, type: t.Type) -> bool:
        return (t.Timestamp() if isinstance(type.base, t.Timestamp) else type.base) in self.native

    def _cell(self, b: Builder, column: pl.Expr, type: t.Type) -> pl.Expr:
        return column if self._is_native(type) else b.column(as_text(b, column, type))

    def _settings(self, kinds: list[str], target: Path) -> dict[str, Any]:
        return {"geometry_type": kinds[0] if len(kinds) == 1 else "Unknown"}

    def _beside(self, run: Services, target: Path) -> list[str]:
        """The extensions of the other files that make up an output."""
        return []

    def write_output(self, run: Services, batches: Iterable[pl.DataFrame], path: Path) -> None:
        pyogrio, pa, target = _pyogrio(), require("pyarrow", "geo"), target_of(run, path)
        code = pl.col("0").bin.slice(1, 4).bin.reinterpret(dtype=pl.UInt32).drop_nulls().unique()
        kinds = list(dict.fromkeys(map(_kind, sorted({n for batch in batches for n in batch.select(code)["0"]}))))
        shape = self.path[-1] if self.driver == "GPKG" else "\x01geometry"

        def table(batch: pl.DataFrame) -> Any:
            return batch.to_arrow(compat_level=pl.CompatLevel.oldest()).rename_columns([shape, *self.names])

        dtypes = [pl.Binary(), *(dtype_of(type if self._is_native(type) else t.TEXT) for _, type in self.attributes)]
        schema = table(pl.DataFrame(schema={str(n): dtype for n, dtype in enumerate(dtypes)})).schema
        reader = pa.RecordBatchReader.from_batches(schema, (part for b in batches for part in table(b).to_batches()))
        written = run.scratch() / f"layer{self.extension}"
        written.parent.mkdir()
        how = {"layer": target.stem, "driver": self.driver, "geometry_name": shape, "crs": self.crs}
        try:
            with _remarks() as heard:
                pyogrio.write_arrow(reader, str(written), **how, **self._settings(kinds, target))
        except RuntimeError as refusal:
            raise error(Code.OUTPUT, f"`{target}` cannot be written", causes=[str(refusal)]) from None
        for remark in list(dict.fromkeys(str(item.message) for item in heard if item.category is RuntimeWarning))[:3]:
            run.context.warn(warning(Code.OUTPUT, f"in `{target}`: {remark}"))
        written.replace(path)
        for extension in self._beside(run, target):
            written.with_suffix(extension).replace(run.stage(target.with_suffix(extension)))


def _kind(code: int) -> str:
    number = code & 0xFFFF
    name = _KINDS[number % 1000 - 1] if 1 <= number % 1000 <= len(_KINDS) else "Unknown"
    return f"{name} Z" if name != "Unknown" and (code >> 31 or number // 1000 in (1, 3)) else name


def _last_names(type: t.Type, skipped: tuple[str, ...] | None, name: str = "") -> Iterator[str]:
    if isinstance(type.base, t.Struct):
        for field, part in type.base.fields.items():
            yield from _last_names(part, skipped[1:] if skipped and skipped[0] == field else None, field)
    elif skipped is None:
        yield name or "_"


def _cut(name: str, size: int) -> str:
    return name.encode()[:size].decode(errors="ignore")


class GeoPackageWriter(VectorWriter):
    """A GeoPackage of one table, named after the output. An attribute is named by the last part of its path."""

    driver, extension, native = "GPKG", ".gpkg", (*VectorWriter.native, t.Timestamp())

    def _settings(self, kinds: list[str], target: Path) -> dict[str, Any]:
        key = "fid"
        while key in [name.casefold() for name in (*self.names, self.path[-1])]:
            key += "_"
        return super()._settings(kinds, target) | {"layer_options": {"FID": key, "GEOMETRY_NAME": self.path[-1]}}


class KmlWriter(VectorWriter):
    """A KML file, in longitude and latitude. An attribute is named by the last part of its path."""

    driver, extension, native = "KML", ".kml", (t.TEXT, t.FLOATING)

    def __init__(self, row: t.Struct) -> None:
        super().__init__(row)
        self.crs = self.crs and LONLAT


class ShapefileWriter(VectorWriter):
    """An Esri shapefile in UTF-8. An attribute is named by the last part of its path, cut to ten bytes."""

    driver, extension, longest_name = "ESRI Shapefile", ".shp", 10
    _HELP = "a GeoPackage has no such limit"

    def __init__(self, row: t.Struct) -> None:
        super().__init__(row)
        if len(self.names) > 255:
            raise error(Code.OUTPUT, f"a shapefile holds 255 attributes, not {len(self.names)}", help=self._HELP)

    def _cell(self, b: Builder, column: pl.Expr, type: t.Type) -> pl.Expr:
        cell = super()._cell(b, column, type)
        if type.base in self.native and type.base != t.TEXT:
            return cell
        size = cell.str.len_bytes()
        message = "a shapefile holds text of 254 bytes, and this has {:,}".format
        return b.guard(cell, pl.String, size > 254, message, size, help=self._HELP)

    def _beside(self, run: Services, target: Path) -> list[str]:
        written = [".shx", ".dbf", ".cpg", *([".prj"] if self.crs else [])]
        for stale in {".prj", ".qix", ".sbn", ".sbx"}.difference(written):
            run.remove(target.with_suffix(stale))
        return written

    def _settings(self, kinds: list[str], target: Path) -> dict[str, Any]:
        families = dict.fromkeys(kind if "Point" in kind else kind.removeprefix("Multi") for kind in kinds)
        if len(families) > 1 or any(kind.startswith(("Geometry", "Unknown")) for kind in families):
            message = f"a shapefile holds one kind of shape, and `{target}` would have {listing(kinds)}"
            raise error(Code.OUTPUT, message, help=self._HELP)
        return {"geometry_type": next(iter(families), "Point"), "encoding": "UTF-8"}


declare(Format("geopackage", (".gpkg",), GeoPackageTable, GeoPackageWriter))
declare(Format("shapefile", (".shp",), ShapefileTable, ShapefileWriter))
declare(Format("kml", (".kml",), KmlTable, KmlWriter))
