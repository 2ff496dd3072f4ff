"""Makes people, gives each a gender, and pairs them, by the rule in docs/ursa.md at a chance of one half."""

import random
from pathlib import Path

from rdflib import RDF, SDO, Graph, URIRef

graph = Graph()
Person, gender, spouse, genders = SDO.Person, SDO.gender, SDO.spouse, (SDO.Female, SDO.Male)
groups = ([], [])
for _ in range(int(Path("count.yaml").read_text().split()[1])):
    person, which = URIRef(f"urn:person:{random.getrandbits(64)}"), random.getrandbits(1)
    graph.add((person, RDF.type, Person))
    graph.add((person, gender, genders[which]))
    groups[which].append(person)

for group in groups:
    random.shuffle(group)
women, men = groups
mixed = min(sum(random.random() >= 0.5 / 1.125 for _ in range((len(women) + len(men)) // 2)), len(women), len(men))
mixed -= (len(women) - mixed) % 2
couples = list(zip(women[:mixed], men[:mixed], strict=True))
for group in groups:
    couples += zip(group[mixed::2], group[mixed + 1 :: 2], strict=False)
for one, other in couples:
    graph.add((one, spouse, other))
    graph.add((other, spouse, one))
graph.serialize("out/dataset.nt", format="nt", encoding="utf-8")
