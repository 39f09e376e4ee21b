from fleet_agent.cli import main

main(prog_name="fleet-agent")
