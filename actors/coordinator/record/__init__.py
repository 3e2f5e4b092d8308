"""The record: one SQLite file with one writer. All but `writer` are plain functions of a connection."""
