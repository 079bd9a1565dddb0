"""The derivative of a solution, from its optimality conditions."""
