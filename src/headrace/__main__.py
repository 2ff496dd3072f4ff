from headrace.cli import console

console()
