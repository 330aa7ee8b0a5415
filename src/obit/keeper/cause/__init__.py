"""Gathers the evidence of what went wrong inside a job. The package `obit.cause` weighs it."""
