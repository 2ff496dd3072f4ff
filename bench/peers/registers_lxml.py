"""EIWM shards with lxml. Copying a prototype object is about twice as quick as making each element."""

import copy
from pathlib import Path

import pyarrow.parquet as pq
from lxml import etree

EIWM, LIST = "http://www.aveva.com/VNET/eiwm", "http://www.aveva.com/VNET/List"

source = pq.ParquetFile("objects.parquet")
names = source.schema_arrow.names[1:]
characteristics = "".join(f"<Characteristic><Name>{name}</Name><Value/></Characteristic>" for name in names)
prototype = etree.fromstring(
    f'<Object xmlns="{EIWM}"><ID/><Context><ID/><Context><ID>Site</ID></Context></Context>{characteristics}</Object>'
)
plant = names.index("plant")

Path("out/shards").mkdir()
for number, batch in enumerate(source.iter_batches(2500)):
    file = f"{number:09}.xml"
    root = etree.Element(f"{{{LIST}}}VNETList", nsmap={None: EIWM, "vl": LIST})
    template = etree.SubElement(root, f"{{{EIWM}}}Template")
    etree.SubElement(template, f"{{{EIWM}}}ID").text = f"tags/{file}"
    for tag, *values in zip(*(column.to_pylist() for column in batch.columns), strict=True):
        item = copy.copy(prototype)
        item[0].text, item[1][0].text = tag, values[plant]
        for element, value in zip(list(item.iter(f"{{{EIWM}}}Value")), values, strict=True):
            if value:
                element.text = value
            else:
                item.remove(element.getparent())
        template.append(item)
    etree.ElementTree(root).write(f"out/shards/{file}", encoding="utf-8", xml_declaration=True)
