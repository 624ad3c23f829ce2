# A SageMaker training image. Build it from the root of muster's repository:
#
#   scripts/build-release
#   docker build --file examples/sagemaker/Dockerfile --tag muster-sagemaker target/dist

FROM python:3.11-slim-bookworm
# This torch is built for CUDA 12, which needs driver 525. Builds for CUDA 13 need driver 580.
# boto3 fetches the job's code from S3.
RUN pip install --no-cache-dir torch==2.9.0 numpy boto3
COPY muster_launch-*.whl /tmp/
RUN pip install --no-cache-dir /tmp/muster_launch-*.whl
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
# SageMaker adds the one argument `train`.
ENTRYPOINT ["muster"]
