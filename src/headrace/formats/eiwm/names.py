"""How the parts of an EIWM object are named as attributes."""

NAMESPACE = "http://www.aveva.com/VNET/eiwm"
LIST_NAMESPACE = "http://www.aveva.com/VNET/List"
HEADER = {"id": "ID", "context": "Context", "revision": "Revision", "name": "Name", "class": "ClassID"}
TEMPLATE = "template-id"
UNITS = "units:"  # `units:Bore` makes `Bore` a property
ASSOCIATION = "association:"  # `association:is a part of` holds the other objects' IDs, each after its context
CLASSIFIED = "is incidentally classified as"  # the association that holds a class in place of an object
