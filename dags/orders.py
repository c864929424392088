"""Retrains the orders model in Airflow every night."""

from mlcore_airflow import retraining_dag

dag = retraining_dag("orders.yaml")
