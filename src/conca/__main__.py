from conca.cli import main

main()
