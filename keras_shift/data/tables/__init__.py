"""Users' own data: `formats` reads a file's cells, and `cells` and `Coding` make inputs of them."""
