<?xml version="1.0" encoding="utf-8"?><testsuites name="pytest tests"><testsuite name="pytest" errors="0" failures="1" skipped="0" tests="3" time="0.048" timestamp="2026-12-26T07:19:18.882707+00:00" hostname="vm"><testcase classname="test_a" name="test_sets" time="0.001" /><testcase classname="test_a" name="test_thin" time="0.001" /><testcase classname="test_a" name="test_fails" time="0.001"><failure message="assert 0.15 &lt; 0.1">def test_fails():
        error = 0.15
&gt;       assert error &lt; 0.1
E       assert 0.15 &lt; 0.1

test_a.py:12: AssertionError</failure></testcase></testsuite></testsuites>