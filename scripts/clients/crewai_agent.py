"""An agent on CrewAI. Usage: crewai_agent.py TASK [--stream]"""

import os
import sys
from pathlib import Path

from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool


@tool("read_file")
def read_file(path: str) -> str:
    """Read a file."""
    return Path(path).read_text()


llm = LLM(
    model="anthropic/claude-opus-5-6",
    base_url=os.environ["ANTHROPIC_BASE_URL"],
    max_tokens=4096,
    stream="--stream" in sys.argv,
)
agent = Agent(
    role="Reader", goal="Read files.", backstory="You read.", llm=llm, tools=[read_file], max_iter=1000
)
task = Task(description=sys.argv[1], expected_output="A report.", agent=agent)
print(Crew(agents=[agent], tasks=[task], tracing=False).kickoff())
