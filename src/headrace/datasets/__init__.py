"""Labelled arrays of any rank, as instruments give them: reading, retrieving, screening and storing.

A dataset is held as plain NumPy arrays, and becomes an xarray Dataset only where a user's code asks for one.
"""
