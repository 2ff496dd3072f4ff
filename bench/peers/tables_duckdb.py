import sys

import duckdb

QUERIES = {
    "fork": """
        set preserve_insertion_order = false;
        create temp table rows as
            select Use_Cat, Cons_Frame as construction, REGION, storeys * area as floorspace
            from 'buildings.csv' where Use_Cat != 'Outbuilding';
        copy rows to 'out/raw_floorspace.csv';
        copy (
            select REGION as Region, construction as "Building type",
                   sum(floor(floorspace * 10.76 + 0.5)::bigint) as total_square_footage, count(*) as Num_buildings
            from rows group by all
        ) to 'out/aggregated-results.csv'
    """,
    "join": """
        set preserve_insertion_order = false;
        copy (
            select ID, b.REGION, area * rate as cost
            from 'buildings.csv' b join 'rates.csv' r on b.REGION = r.region and Cons_Frame = frame
        ) to 'out/costs.csv'
    """,
    "sort": "copy (select ID, REGION, area from 'buildings.csv' order by area desc, ID) to 'out/sorted.csv'",
}
duckdb.execute(QUERIES[sys.argv[1]])
