"""Stands in for FLA in a rehearsal. The kernel that $STAND_IN_FLA_LACKS names is missing."""

import os


def chunk_retention(q, k, v):
    assert q == k == v == (8, 8192, 16, 128)


def fused_recurrent_retention(q, k, v, *, initial_state, output_final_state):
    assert q == k == v == (256, 1, 16, 128) and initial_state == (256, 16, 128, 128)


def chunk_gla(q, k, v, g):
    assert q == k == v == g == (8, 8192, 16, 128)


def chunk_simple_gla(q, k, v, g):
    assert q == k == v == (*g, 128) == (8, 8192, 16, 128)


def chunk_gated_delta_rule(q, k, v, g, beta):
    assert q == k == v == (*g, 128) == (*beta, 128) == (8, 8192, 16, 128)


def fused_recurrent_gated_delta_rule(q, k, v, *, g, beta, **state):
    assert g == beta == (256, 1, 16)
    fused_recurrent_retention(q, k, v, **state)


fused_chunk_retention = chunk_retention
globals().pop(os.environ.get("STAND_IN_FLA_LACKS"), None)
