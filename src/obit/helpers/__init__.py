"""The processes that help a keeper, under the names by which running keepers start them."""
