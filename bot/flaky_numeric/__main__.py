from flaky_numeric.cli import main

main()
