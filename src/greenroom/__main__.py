from greenroom.cli.main import main

main(prog_name="greenroom")
