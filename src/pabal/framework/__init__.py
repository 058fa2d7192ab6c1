"""What a feature plugs into: back ends, topics, stages, HTTP routes and commands."""
