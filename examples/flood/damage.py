"""An invented depth-damage curve."""

import math

HALF_LOST_AT = {"timber": 1.1, "brick": 1.6, "concrete": 2.4}  # metres of water above the floor


def function(building, depth, raised_by):
    above_floor = depth - building["floor_height"] - raised_by
    if above_floor <= 0:
        return 0.0
    share = 1 - math.exp(-math.log(2) * above_floor / HALF_LOST_AT[building["construction"]])
    return share * building["value"]
