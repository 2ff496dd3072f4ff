path: seeders/people
description: Makes `count` people.
transform:
  path: seeders/identity
  configuration:
    prefix: "urn:headrace:person:"
load: ?entity a <https://schema.org/Person> .
---
path: mappers/people/gender
description: Gives each person who has no gender one of two, each as likely as the other.
transform:
  path: mappers/random-choice
  configuration:
    choices: [{iri: "https://schema.org/Female"}, {iri: "https://schema.org/Male"}]
extract: |
  PREFIX schema: <https://schema.org/>
  SELECT ?entity WHERE {
    ?entity a schema:Person .
    FILTER NOT EXISTS { ?entity schema:gender ?gender }
  }
load: ?entity schema:gender ?choice .
---
path: reducers/people/pairer
description: Pairs the people who have a gender and no spouse. Each of a pair is the other's spouse.
transform:
  path: reducers/pairing
  configuration: {}
extract: |
  PREFIX schema: <https://schema.org/>
  SELECT ?entity ?value WHERE {
    ?entity a schema:Person ; schema:gender ?value .
    FILTER NOT EXISTS { ?entity schema:spouse ?spouse }
  }
load: ?entity schema:spouse ?partner .
