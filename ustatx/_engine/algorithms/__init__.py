"""Subquadratic algorithms, which give the same operations as the back ends without visiting every pair.

A term of low rank is applied through its factors. Any other term is first decomposed into parts, each of which is a
structured matrix with row weights on both sides. Gaussian matrices have the Cantor expansion, and the signs of
differences have sorting. A few outlying rows are left out of the parts, and are summed pair by pair.
"""
