WIDTH_M = {"Alder": 12.0, "Birch": 7.5, "Heron": 21.0}


def function(gauge, level, roughness):
    """Manning's flow in cubic metres a second, for a rectangular channel that falls 1 in 1,000."""
    area = WIDTH_M[gauge] * level
    radius = area / (WIDTH_M[gauge] + 2 * level)
    return area * radius ** (2 / 3) * 0.001**0.5 / roughness
