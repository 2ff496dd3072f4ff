<!-- Run `headrace run plant.xml` in this folder. Then change a row in `incoming`, and run it again. -->
<pipelines>
  <pipeline id="Capture design">
    <include file="sections.xml" section="capture">
      <parameter name="register" value="1-design" />
      <parameter name="file" value="design.csv" />
      <parameter name="tag" value="{{ @Tag }}" />
    </include>
  </pipeline>

  <pipeline id="Capture maintenance">
    <include file="sections.xml" section="capture">
      <parameter name="register" value="2-maintenance" />
      <parameter name="file" value="maintenance.csv" />
      <parameter name="tag" value="{{ @[Asset No] }}" />
    </include>
  </pipeline>

  <!-- Nested waypoints are read in the order of their names, so what maintenance says wins. -->
  <pipeline id="Consolidate">
    <read><waypoint folder="waypoints\captured\*" changes="true" /></read>
    <sort key="{{ $[this.id] }}" />
    <merge key="{{ $[this.id] }}" action="KeepLast" />
    <pin><metadata name="class" value="{{ @Type.toUpper.fallback('EQUIPMENT') }}" /></pin>
    <modify>
      <remove name="Tag" />
      <remove name="Asset No" />
      <remove name="Type" />
    </modify>
    <write><waypoint folder="waypoints\consolidated" /></write>
  </pipeline>

  <pipeline id="Publish">
    <variable name="shard-size" value="2500" overridable="true" />
    <read><waypoint folder="waypoints\consolidated" changes="true" /></read>
    <write name="shards">
      <file template="replace-folder" folder="staging"
            file="tags_{{ $[this.waypoint.index].divide($[shard-size]).padNumbers(4) }}.xml">
        <eiwm template="all" template-id="{{ $site }}/{{ $[file.name] }}" include-empty-attributes="false" />
      </file>
    </write>
  </pipeline>
</pipelines>
