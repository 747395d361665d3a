"""Fixtures that the tests share with the measuring tools: real servers, scenarios and a daemon harness."""
