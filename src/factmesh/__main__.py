from factmesh.cli import main

main()
