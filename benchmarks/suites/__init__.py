"""Each module here is a suite of the same name, with `rows(browser) -> Iterator[Row]`."""
