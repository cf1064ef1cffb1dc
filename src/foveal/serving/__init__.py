"""A model behind HTTP: an API, a page to try it on, and a back end for Label Studio."""
