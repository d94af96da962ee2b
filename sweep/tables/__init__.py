"""From bytes to a table and back. It knows nothing of roles or splits.

A text file passes one way: `text` decodes it, `delimited` splits it into rows, `body` keeps those that
`layout` takes for data, and `read` makes them a `Table`, whose columns give numbers, dates or labels.
"""
