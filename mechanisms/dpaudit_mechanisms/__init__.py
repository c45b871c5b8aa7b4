"""Reference mechanisms for dpaudit, with functions that compute their exact privacy parameters.

A mechanism takes its parameters as keywords, and its exact-answer functions take the same keywords.
Mechanisms that add continuous noise are defined over the reals, so audit them with
`ignore="float-bits"`.

Saved specs and results refer to mechanisms, exact answers and curves as `module:function`, so those
names must not change.
"""
