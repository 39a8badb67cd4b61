"""Checks that every value of a call follows from the conversation as in approved calls.

A call is split into atoms. Each atom gets its derivations: the ways in which its value can be
obtained, such as "the only amount in the request". A derivation is reliable if it often holds for
approved calls and rarely for corrupted copies of them. An atom needs one reliable derivation.
"""
