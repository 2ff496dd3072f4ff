"""XML records."""

from headrace.formats import Format, declare
from headrace.formats.xml.reader import XmlTable
from headrace.formats.xml.writer import XmlWriter

declare(Format("xml", (".xml",), XmlTable, XmlWriter, is_text=True))
