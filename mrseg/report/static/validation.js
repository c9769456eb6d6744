new LongTable(one("#scores"), JSON.parse(one("#data").textContent));
